"""Logging a run's best model to MLflow, as the model folder itself and the name of the module that loads it."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus

from reelcap import __version__
from reelcap.base.storage import Location
from reelcap.base.storage.folders import MODEL

NAME = "model"


def log_model(client: MlflowClient, run_id: str, folder: Location, step: int) -> None:
    """Log a model folder as runs:/RUN_ID/model, unless the run has its model already."""
    from mlflow import pyfunc
    from mlflow.models import Model

    run = client.get_run(run_id)
    if run.outputs and run.outputs.model_outputs:
        return
    logged = client.create_logged_model(run.info.experiment_id, NAME, source_run_id=run_id)
    with TemporaryDirectory(prefix="reelcap-") as scratch:
        (staged := Path(scratch, NAME)).mkdir()
        for file in MODEL.own_paths(folder):  # not the notes that a user keeps there
            if isinstance(file, Path):
                (staged / file.name).symlink_to(file.absolute())
            else:
                (staged / file.name).write_bytes(file.read_bytes())
        pyfunc.save_model(
            saved := str(Path(scratch, "saved")),
            loader_module="reelcap.mlflow_model",
            data_path=str(staged),
            pip_requirements=[f"reelcap>={__version__}"],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
        )
        client.log_model_artifacts(logged.model_id, saved)
    client.finalize_logged_model(logged.model_id, LoggedModelStatus.READY)
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step)])
