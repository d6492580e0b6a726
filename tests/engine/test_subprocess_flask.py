from support.processes import write


def test_a_flask_child_enters_the_app_context_itself_and_starts_no_scheduler(script, tmp_path):
    write(
        tmp_path / "web.py",
        """
        from flask import Flask, current_app
        from katalyst_threads import in_subprocess, one_time
        from katalyst_threads.flask import FlaskScheduler

        app = Flask("shop")

        def work():
            with app.app_context():
                print("app", current_app.name, "running", scheduler.is_running)

        jobs = FlaskScheduler(app, jobs=[one_time("job", in_subprocess(work), initial_delay=0.1)])
        scheduler = jobs.scheduler_for(app)
        scheduler.start()
        """,
    )
    output = script("import web; web.scheduler.handle('job').join()").finish()
    assert output.count("app shop") == 1 and "running False" in output
