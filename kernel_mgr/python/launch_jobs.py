"""The template of Python jobs: launch_jobs.py MODULE... Each fork runs one program, as `python main.py` would.

The program is called from here, so that this is the only frame beneath it.
"""

if __name__ == "__main__":
    from cellblock_kernel.jobs import ending, program

    run = program.await_program()
    failure = None
    try:
        run()
    except BaseException as error:
        failure = error
    try:
        ending.end(failure)
    finally:
        del run, failure  # They hold the program's variables, whose finalizers may be about to run.
