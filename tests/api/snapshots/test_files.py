"""A sandbox's files come back exactly, and only what has changed costs anything."""

import re

BUILD = r"""
set -e
mkdir -p a/b shut many /tmp/kept; echo one > a/b/f; ln a/b/f twin; ln -s /etc/passwd link; echo t > /tmp/kept/t
printf x > "$(printf 'caf\351')"; : > empty; echo secret > shut/s; chmod 0 shut/s shut; chmod 751 a
head -c 9000000 /dev/urandom > large; truncate -s 20M sparse; echo end >> sparse; touch -d 2001-02-03 a/b/f a/b
for i in $(seq 300); do echo $i > many/$i; done; mkfifo pipe
"""
SPOIL = """
set -e
chmod 700 shut; rm -r shut twin link; echo two > twin; echo more >> a/b/f; mkdir -p new/deep link; rm empty
ln many/1 empty; echo x | dd of=large conv=notrunc; echo x | dd of=sparse conv=notrunc; chmod 0 many
"""
DESCRIBE = """
stat -c '%n %a' shut; chmod 700 shut; stat -c '%n %a' shut/s; chmod 600 shut/s
find . /tmp/kept ! -type p ! -type d -printf '%p %y %m %n %s %b %T@ %l\\n' -o -type d -printf '%p %m %T@\\n' | sort
find . /tmp/kept -type f | sort | xargs md5sum; chmod 0 shut/s shut
"""


def describe(sandbox):
    return sandbox.exec(DESCRIBE).stdout


def written_bytes(server):
    return int(re.search(rb"^cellblock_saved_written_bytes_total (\d+)", server.request("GET", "/metrics")[1], re.M)[1])


def test_an_awkward_tree_comes_back_in_a_new_sandbox_and_in_place(server, sandbox):
    assert sandbox.exec(BUILD).exit_code == 0
    before = describe(sandbox)
    assert "shut/s 0" in before and before.count("many/") == 600
    made = sandbox.post("snapshots")
    assert [(lost["name"], lost["type"]) for lost in made.lost] == [("/workspace/pipe", "FIFO")]
    with server.sandbox(snapshot_id=made.snapshot_id) as copy:
        assert describe(copy) == before
    inodes = sandbox.exec("stat -c %i many/7 large pipe").stdout
    assert sandbox.exec(SPOIL).exit_code == 0
    sandbox.post("restore", snapshot_id=made.snapshot_id)
    assert describe(sandbox) == before
    assert sandbox.exec("stat -c %i many/7 large pipe").stdout == inodes


def test_unchanged_files_are_not_written_again(server, sandbox):
    sandbox.exec("head -c 9000000 /dev/urandom > large")
    sandbox.post("snapshots")
    before = written_bytes(server)
    sandbox.exec("mv large moved; echo x > small")
    sandbox.post("snapshots")
    assert 0 < written_bytes(server) - before < 50_000


def test_a_write_through_a_mapping_is_saved(server, sandbox):
    sandbox.put("mapped", b"aaaa")
    sandbox.run("import mmap")
    steps = {
        b"baaa": "with open('mapped', 'r+b') as f, mmap.mmap(f.fileno(), 0) as m: m[0] = m[1] + 1",
        b"bbaa": "f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close(); m[1] = m[0]",
        b"bbba": "m[2] = m[0]",
    }
    sandbox.post("snapshots")
    for content, code in steps.items():
        assert sandbox.run(code).error is None
        with server.sandbox(snapshot_id=sandbox.post("snapshots").snapshot_id) as copy:
            assert copy.get("mapped") == (200, content)
