"""Study files: an analysis in TOML, checked, and run in stages that know when they are stale."""

from uqpop.study.checking import check
from uqpop.study.file import Study, read_study
from uqpop.study.stages import STAGES, run, run_stage, up_to_date
from uqpop.study.starting import start

__all__ = ["STAGES", "Study", "check", "read_study", "run", "run_stage", "start", "up_to_date"]
