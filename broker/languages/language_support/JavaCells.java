// Starts IJava, changed so that a cell answers as a Python cell does: output on descriptors 1 and 2, errors under their
// own names, a call's `env` and `stdin`, and an interrupt that ends the code rather than leaving it to run on unseen.

import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.spencerpark.ijava.IJava;
import io.github.spencerpark.ijava.JavaKernel;
import io.github.spencerpark.ijava.execution.CompilationException;
import io.github.spencerpark.ijava.execution.IncompleteSourceException;
import io.github.spencerpark.jupyter.channels.JupyterConnection;
import io.github.spencerpark.jupyter.channels.JupyterSocket;
import io.github.spencerpark.jupyter.channels.ShellReplyEnvironment;
import io.github.spencerpark.jupyter.kernel.JupyterIO;
import io.github.spencerpark.jupyter.kernel.KernelConnectionProperties;
import io.github.spencerpark.jupyter.kernel.display.DisplayData;
import io.github.spencerpark.jupyter.messages.Message;
import io.github.spencerpark.jupyter.messages.MessageType;
import io.github.spencerpark.jupyter.messages.publish.PublishError;
import io.github.spencerpark.jupyter.messages.publish.PublishExecuteInput;
import io.github.spencerpark.jupyter.messages.publish.PublishExecuteResult;
import io.github.spencerpark.jupyter.messages.reply.ErrorReply;
import io.github.spencerpark.jupyter.messages.reply.ExecuteReply;
import io.github.spencerpark.jupyter.messages.request.ExecuteRequest;
import java.io.ByteArrayInputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.InputStream;
import java.io.PrintStream;
import java.lang.reflect.AccessibleObject;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.logging.Level;
import jdk.internal.loader.BootLoader;
import jdk.internal.misc.Signal;
import jdk.internal.misc.Unsafe;
import jdk.jshell.EvalException;
import jdk.jshell.UnresolvedReferenceException;

public class JavaCells {
    private final JavaKernel kernel = new JavaKernel();
    private final Interrupts interrupts = new Interrupts();
    private final Environment environment = new Environment();
    private int count;

    public static void main(String[] arguments) throws Exception {
        JupyterSocket.JUPYTER_LOGGER.setLevel(Level.OFF);
        System.setOut(new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8));
        System.setErr(new PrintStream(new FileOutputStream(FileDescriptor.err), true, UTF_8));
        new JavaCells().serve(KernelConnectionProperties.parse(Files.readString(Path.of(arguments[0]))));
        System.exit(0);
    }

    static <T extends AccessibleObject> T opened(T member) {
        member.setAccessible(true);
        return member;
    }

    private void serve(KernelConnectionProperties address) throws Exception {
        // display() and the magics look for the kernel here.
        opened(IJava.class.getDeclaredField("kernel")).set(null, kernel);
        // The first evaluation loads the compiler, which should not count against a cell's timeout.
        kernel.evalRaw("{}");
        Signal.handle(new Signal("INT"), signal -> interrupts.stopCell());
        JupyterConnection connection = new JupyterConnection(address);
        kernel.becomeHandlerForConnection(connection);
        connection.setHandler(MessageType.EXECUTE_REQUEST, this::execute);
        connection.connect();
        connection.waitUntilClose();
    }

    private synchronized void execute(ShellReplyEnvironment client, Message<ExecuteRequest> message) {
        ExecuteRequest request = message.getContent();
        client.setBusyDeferIdle();
        if (!request.isSilent()) client.publish(new PublishExecuteInput(request.getCode(), ++count));
        try {
            if (request.isSilent() && request.getCode().startsWith(Environment.REQUEST)) {
                environment.change(request.getCode());
            } else {
                DisplayData result = evaluate(client, message);
                if (result != null && !request.isSilent()) client.publish(new PublishExecuteResult(count, result));
            }
            client.reply(new ExecuteReply(count, Map.of()));
        } catch (Exception | StackOverflowError | OutOfMemoryError thrown) {
            ErrorReply error = describe(thrown);
            error.setExecutionCount(count);
            client.publish(new PublishError(error.getErrorName(), error.getErrorMessage(), error.getStacktrace()));
            client.replyError(ExecuteReply.MESSAGE_TYPE.error(), error);
        }
    }

    private DisplayData evaluate(ShellReplyEnvironment client, Message<ExecuteRequest> message) throws Exception {
        JupyterIO io = kernel.getIO();
        kernel.getCommManager().setMessageContext(message);
        opened(JupyterIO.class.getDeclaredMethod("setEnv", ShellReplyEnvironment.class)).invoke(io, client);
        opened(JupyterIO.class.getDeclaredMethod("setJupyterInEnabled", boolean.class))
            .invoke(io, message.getContent().isStdinEnabled());
        System.setIn(inputOf(message));
        interrupts.cell = message;
        try {
            return kernel.eval(message.getContent().getCode().replaceFirst("^\uFEFF", ""));
        } finally {
            interrupts.cell = null;
        }
    }

    private InputStream inputOf(Message<ExecuteRequest> message) {
        Object options = message.getNonNullMetadata().get("cellblock");
        Object text = options instanceof Map ? ((Map<?, ?>) options).get("stdin") : null;
        if (text != null) return new ByteArrayInputStream(text.toString().getBytes(UTF_8));
        return message.getContent().isStdinEnabled() ? kernel.getIO().in : InputStream.nullInputStream();
    }

    private ErrorReply describe(Throwable thrown) {
        if (thrown instanceof EvalException) return describeThrown((EvalException) thrown);
        if (thrown instanceof CompilationException || thrown instanceof IncompleteSourceException
            || thrown instanceof UnresolvedReferenceException) {
            List<String> lines = new ArrayList<>();
            for (String line : kernel.formatError((Exception) thrown)) {
                lines.add(line.replaceAll("\u001b\\[[0-9;]*m", "").stripTrailing());
            }
            // The lines that quote the source begin with a bar.
            String cause = lines.stream().filter(line -> !line.isEmpty() && !line.startsWith("|")).findFirst().orElse("");
            return new ErrorReply("CompilationError", cause, lines);
        }
        return new ErrorReply(
            thrown.getClass().getSimpleName(), Objects.toString(thrown.getMessage(), ""), List.of(thrown.toString()));
    }

    private static ErrorReply describeThrown(EvalException thrown) {
        List<String> lines = new ArrayList<>();
        for (Throwable link = thrown; link instanceof EvalException; link = link.getCause()) {
            String message = link.getMessage() == null ? "" : ": " + link.getMessage();
            lines.add((link == thrown ? "" : "Caused by: ") + classOf((EvalException) link) + message);
            for (StackTraceElement frame : link.getStackTrace()) lines.add("\tat " + frame);
        }
        String name = classOf(thrown).replaceFirst(".*[.$]", "");
        return new ErrorReply(name, Objects.toString(thrown.getMessage(), ""), lines);
    }

    private static String classOf(EvalException thrown) {
        String name = thrown.getExceptionClassName();
        return name.equals("java.lang.ThreadDeath") ? InterruptedException.class.getName() : name;
    }
}

/** IJava runs each snippet of a cell on a thread of a pool, and its own interrupt only stops waiting for that thread. */
class Interrupts {
    private static final long NOTICE_MS = 200;
    private static final long LOOK_MS = 20;

    /** Identifies the cell that is running; null between cells. */
    volatile Object cell;

    void stopCell() {
        Object target = cell;
        try {
            while (target != null && cell == target && !interruptSnippet(target)) Thread.sleep(LOOK_MS);
        } catch (InterruptedException | UnsupportedOperationException cannot) {
            // From Java 20 on, nothing stops a thread that never waits. At a timeout, the broker ends the kernel.
        }
    }

    /** Returns whether the code has taken the interrupt and chosen to go on. */
    @SuppressWarnings({"deprecation", "removal"})
    private boolean interruptSnippet(Object target) throws InterruptedException {
        for (Thread thread : Thread.getAllStackTraces().keySet()) {
            String snippet = snippetOn(thread);
            if (snippet == null || cell != target) continue;
            thread.interrupt();
            Thread.sleep(NOTICE_MS);
            if (cell != target || !snippet.equals(snippetOn(thread))) return false;
            if (!thread.isInterrupted()) return true;
            thread.stop();
        }
        return false;
    }

    private static String snippetOn(Thread thread) {
        if (!thread.getName().startsWith("IJava-executor-")) return null;
        String outermost = null;
        for (StackTraceElement frame : thread.getStackTrace()) {
            if (frame.getClassName().startsWith("REPL.")) outermost = frame.getClassName();
        }
        return outermost;
    }
}

/** Java cannot set a variable. System.getenv reads a copy made at the start, and child processes get libc's list. */
class Environment {
    static final String REQUEST = "cellblock-env ";
    private static final Unsafe MEMORY = Unsafe.getUnsafe();

    private long block;

    /** Each line is REQUEST and a name, then "=" and a value unless the variable is to go; both in hex. */
    @SuppressWarnings("unchecked")
    void change(String request) throws ReflectiveOperationException {
        Map<String, String> readOnly = System.getenv();
        var variables = (Map<String, String>) JavaCells.opened(readOnly.getClass().getDeclaredField("m")).get(readOnly);
        for (String line : request.split("\n")) {
            String[] words = line.substring(REQUEST.length()).split("=", -1);
            if (words.length == 1) variables.remove(fromHex(words[0]));
            else variables.put(fromHex(words[0]), fromHex(words[1]));
        }
        giveToLibc(variables);
    }

    private static String fromHex(String hex) {
        return new String(HexFormat.of().parseHex(hex), UTF_8);
    }

    private void giveToLibc(Map<String, String> variables) {
        long environ = BootLoader.getNativeLibraries().find("environ");
        if (environ == 0) throw new IllegalStateException("this Java does not show libc's environment");
        List<byte[]> entries = new ArrayList<>();
        variables.forEach((name, value) -> entries.add((name + "=" + value + "\0").getBytes(UTF_8)));
        long listBytes = (entries.size() + 1L) * MEMORY.addressSize();
        long list = MEMORY.allocateMemory(listBytes + entries.stream().mapToLong(entry -> entry.length).sum());
        long slot = list;
        long text = list + listBytes;
        for (byte[] entry : entries) {
            MEMORY.putAddress(slot, text);
            slot += MEMORY.addressSize();
            for (byte next : entry) MEMORY.putByte(text++, next);
        }
        MEMORY.putAddress(slot, 0);
        MEMORY.putAddress(environ, list);
        MEMORY.freeMemory(block);
        block = list;
    }
}
