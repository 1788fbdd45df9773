"""`gradfix check`."""

from gradfix.cli import flags, terminal
from gradfix.cli.flags import Format
from gradfix.codemods.findings import Finding


def check(
    paths: flags.Paths = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    strict: flags.Strict = None,
    output_format: flags.OutputFormat = Format.full,
    stdin_filename: flags.StdinFilename = None,
    force_exclude: flags.ForceExclude = False,
    jobs: flags.Jobs = None,
) -> None:
    """List the places where a gradient is lost."""
    from gradfix.cli import human
    from gradfix.cli.job import CLEAN, FINDINGS, open_job
    from gradfix.codemods.check import check as check_project

    job = open_job(paths, select, ignore, strict, jobs, stdin_filename, force_exclude)
    findings: list[Finding] = []
    for project in job.projects:
        with terminal.progress("Checking") as progress:
            report = check_project(project, job.options(project), progress)
        findings += report.findings
        job.note(report.errors)
    findings.sort(key=lambda finding: finding.location.order)

    project = job.projects[0]  # Every project reads any path, through the same overlay.
    if output_format in (Format.full, Format.concise):
        human.print_findings(terminal.stdout, project, findings, concise=output_format is Format.concise)
    else:
        from gradfix.cli import machine

        terminal.stdout.print(machine.FORMATS[output_format](project, findings, job.problems), end="")
    job.print_problems()
    if findings:
        terminal.stderr.print(f"Found {human.tally(findings)}")
    elif job.file_count and not job.problems:
        terminal.stderr.print(f"No lost gradients found in {terminal.plural(job.file_count, 'file')}.")
    job.exit(FINDINGS if findings else CLEAN)
