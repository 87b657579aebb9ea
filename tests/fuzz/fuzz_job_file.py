"""Only our own errors come from a job file. Run: python tests/fuzz/fuzz_job_file.py [CORPUS]"""

import sys
import warnings


def main():
    import atheris

    with atheris.instrument_imports(include=["daskshard"]):
        from daskshard import DaskshardError
        from daskshard.job.reading import parse_job
        from daskshard.job.template import job_text

    warnings.simplefilter("ignore")

    def read(content):
        try:
            job = parse_job(content, "/jobs/job.yaml")
        except DaskshardError:
            return
        again = parse_job(job_text(job).encode(), "/jobs/job.yaml")
        assert repr(again) == repr(job) or "://" in repr(job)  # URLs lose their credentials

    atheris.Setup(sys.argv, read)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
