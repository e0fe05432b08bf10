#include "broker/ops/files/replace.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <ctype.h>
#include <string.h>

#define MOST_NAMED_LINES 8
#define SHORTEST_CLUE 6
#define QUOTED_BEFORE 50
#define QUOTED_AFTER 40

struct span {
    const char *start, *end;
};

static struct span span_of(const struct buffer *buffer)
{
    return (struct span){ buffer_text(buffer), buffer_text(buffer) + buffer->size };
}

static size_t size_of(struct span span)
{
    return (size_t)(span.end - span.start);
}

static const char *find(const char *from, struct span text, struct span wanted)
{
    return memmem(from, (size_t)(text.end - from), wanted.start, size_of(wanted));
}

static size_t line_of(struct span text, const char *at)
{
    size_t line = 1;
    for (const char *each = text.start; (each = memchr(each, '\n', (size_t)(at - each))); each++)
        line++;
    return line;
}

static bool is_crlf(const char *at, struct span text)
{
    return at + 1 < text.end && at[0] == '\r' && at[1] == '\n';
}

static void append_with_lf(struct buffer *out, struct span text)
{
    for (const char *crlf; (crlf = memmem(text.start, size_of(text), "\r\n", 2)); text.start = crlf + 1)
        buffer_append(out, text.start, (size_t)(crlf - text.start));
    buffer_append(out, text.start, size_of(text));
}

static void append_with_crlf(struct buffer *out, struct span text)
{
    for (const char *at = text.start; at < text.end; at++) {
        if (*at == '\n' && (at == text.start || at[-1] != '\r'))
            buffer_append_text(out, "\r");
        buffer_append(out, at, 1);
    }
}

/* Why there is no match */

/* The part of its line that lies around `at`, as a JSON string, which shows tabs and the like. */
static char *quote_around(struct span text, const char *at)
{
    struct span part = { at, at };
    while (part.start > text.start && part.start[-1] != '\n' && at - part.start < QUOTED_BEFORE)
        part.start--;
    while (part.end < text.end && part.end - at < QUOTED_AFTER && *part.end++ != '\n')
        continue;
    json_auto_t *string = json_bytes(part.start, size_of(part));
    struct buffer quoted = { 0 };
    json_append(&quoted, string, JSON_ENCODE_ANY);
    return buffer_take(&quoted);
}

/* The longest start, or end, of `wanted` that is in the text. */
static struct span longest_piece(struct span text, struct span wanted, bool from_end)
{
    size_t low = 0, high = size_of(wanted);
    struct span best = { wanted.start, wanted.start };
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        const char *start = from_end ? wanted.end - middle : wanted.start;
        struct span piece = { start, start + middle };
        if (find(text.start, text, piece))
            low = middle, best = piece;
        else
            high = middle - 1;
    }
    return best;
}

/* Anywhere is as good as anywhere else for white space to match. */
static size_t weight_of(struct span piece)
{
    size_t weight = 0;
    for (const char *at = piece.start; at < piece.end; at++)
        weight += !isspace((unsigned char)*at);
    return weight;
}

static struct span best_clue(struct span text, struct span wanted)
{
    while (wanted.start < wanted.end && isspace((unsigned char)*wanted.start))
        wanted.start++;
    while (wanted.start < wanted.end && isspace((unsigned char)wanted.end[-1]))
        wanted.end--;
    struct span head = longest_piece(text, wanted, false), tail = longest_piece(text, wanted, true);
    struct span clue = weight_of(tail) > weight_of(head) ? tail : head;
    bool tells = weight_of(clue) >= SHORTEST_CLUE || (size_of(clue) > 0 && size_of(clue) == size_of(wanted));
    return tells ? clue : (struct span){ 0 };
}

static void explain_difference(struct buffer *out, struct span text, struct span wanted, struct span clue)
{
    const char *found = find(text.start, text, clue), *theirs = found, *ours = clue.start;
    while (ours > wanted.start && theirs > text.start && ours[-1] == theirs[-1])
        ours--, theirs--;
    if (ours > wanted.start) {
        ours -= ours[-1] != '\n';
        theirs -= theirs > text.start && theirs[-1] != '\n';
    } else {
        while (ours < wanted.end && theirs < text.end && *ours == *theirs)
            ours++, theirs++;
    }
    auto_free char *there = quote_around(text, theirs);
    auto_free char *here = quote_around(wanted, ours);
    buffer_printf(out, " The closest text differs at line %zu, where the file has %s and old_text has %s.",
                  line_of(text, theirs), there, here);
}

static int refuse_absent(struct span text, struct span wanted, struct span new_text, struct error *err)
{
    auto_buffer struct buffer why = { 0 };
    const char *done = weight_of(new_text) >= SHORTEST_CLUE ? find(text.start, text, new_text) : NULL;
    struct span clue = best_clue(text, wanted);
    if (done)
        buffer_printf(&why, " new_text is at line %zu already.", line_of(text, done));
    if (utf8_valid_prefix(text.start, size_of(text)) < size_of(text))
        buffer_append_text(&why, " The file is not UTF-8, so only its ASCII can be matched.");
    if (clue.start)
        explain_difference(&why, text, wanted, clue);
    else
        buffer_append_text(&why, " Neither its start nor its end is: read the file again.");
    return error_set_code(err, ERR_CONFLICT, "no_match", "old_text is not in the file.%s", why.data);
}

/* Matches that overlap make the choice unclear too. */
static int check_unique(struct span text, struct span wanted, const char *first, struct error *err)
{
    if (!find(first + 1, text, wanted))
        return 0;
    auto_buffer struct buffer lines = { 0 };
    size_t count = 0;
    for (const char *at = first; at; at = find(at + size_of(wanted), text, wanted))
        if (++count <= MOST_NAMED_LINES)
            buffer_printf(&lines, "%s%zu", count > 1 ? ", " : "", line_of(text, at));
    if (count == 1)
        return error_set_code(err, ERR_CONFLICT, "ambiguous_match",
                              "old_text has matches that overlap, from line %s: add the text around the one you mean",
                              lines.data);
    return error_set_code(err, ERR_CONFLICT, "ambiguous_match",
                          "old_text matches %zu times, at lines %s%s: add the text around the one you mean, or set "
                          "replace_all",
                          count, lines.data, count > MOST_NAMED_LINES ? " and more" : "");
}

/* Replacing */

static int check_encoding(struct span text, struct span new_text, struct error *err)
{
    if (utf8_has_utf16_mark(text.start, size_of(text)))
        return error_set(err, ERR_INVALID, "the file is UTF-16: change it with code, or convert it with iconv first");
    bool is_ascii = true;
    for (const char *at = new_text.start; at < new_text.end; at++)
        is_ascii &= (unsigned char)*at < 0x80;
    if (!is_ascii && utf8_valid_prefix(text.start, size_of(text)) < size_of(text))
        return error_set(err, ERR_INVALID, "the file is not UTF-8, so new_text must be ASCII: change it with code");
    return 0;
}

/* Moves over what `count` bytes of the text's form with LF alone stand for. */
static const char *advance(const char *at, struct span text, size_t count, bool is_literal)
{
    while (count-- > 0)
        at += !is_literal && is_crlf(at, text) ? 2 : 1;
    return at;
}

/* The end of the line that `at` is in, or else the last of the text. `known` is that of an earlier place, or NULL. */
static const char *nearest_line_end(struct span text, const char *at, const char *known)
{
    if (known && known >= at)
        return known;
    const char *next = memchr(at, '\n', (size_t)(text.end - at));
    return next ? next : text.end;
}

static bool ends_in_crlf(struct span text, const char *line_end, const char *last_line_end)
{
    const char *newline = line_end == text.end ? last_line_end : line_end;
    return newline && newline > text.start && newline[-1] == '\r';
}

int replacement_apply(struct replacement *self, const struct buffer *file, struct buffer *out, struct error *err)
{
    struct span text = span_of(file), view = text, wanted = span_of(&self->old_text), added = span_of(&self->new_text);
    if (check_encoding(text, added, err) < 0)
        return -1;
    bool spells_cr = memchr(wanted.start, '\r', size_of(wanted)),
         is_literal = spells_cr && find(text.start, text, wanted);
    auto_buffer struct buffer plain_text = { 0 }, plain_wanted = { 0 }, plain_added = { 0 }, crlf_added = { 0 };
    if (!is_literal) {
        append_with_lf(&plain_text, text);
        append_with_lf(&plain_wanted, wanted);
        append_with_lf(&plain_added, added);
        view = span_of(&plain_text), wanted = span_of(&plain_wanted);
        added = spells_cr ? span_of(&plain_added) : added;
        append_with_crlf(&crlf_added, added);
    }
    const char *match = find(view.start, view, wanted);
    if (!match)
        return refuse_absent(view, wanted, added, err);
    if (!self->everywhere && check_unique(view, wanted, match, err) < 0)
        return -1;
    self->first_line = line_of(view, match);

    const char *copied = text.start, *seen = view.start, *line_end = NULL;
    const char *last_line_end = memrchr(text.start, '\n', size_of(text));
    for (self->count = 0; match && out->size <= REPLACE_MAX_BYTES; self->count++, match = find(seen, view, wanted)) {
        const char *start = advance(copied, text, (size_t)(match - seen), is_literal);
        line_end = nearest_line_end(text, start, line_end);
        struct span piece = !is_literal && ends_in_crlf(text, line_end, last_line_end) ? span_of(&crlf_added) : added;
        buffer_append(out, copied, (size_t)(start - copied));
        buffer_append(out, piece.start, size_of(piece));
        copied = advance(start, text, size_of(wanted), is_literal);
        seen = match + size_of(wanted);
    }
    buffer_append(out, copied, (size_t)(text.end - copied));
    if (out->size > REPLACE_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the file would have over %d MiB: change it with code",
                         REPLACE_MAX_BYTES >> 20);
    return 0;
}
