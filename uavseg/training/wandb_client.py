"""Starting Weights & Biases runs. The local files remain the record of every result."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from uavseg.config.schemas import LoggerSettings
from uavseg.errors import UserError, truncate_message
from uavseg.utils.hashing import hash_json

MAX_TAG_LENGTH = 64


def import_wandb() -> Any:
    """Import the client, with its messages and its error reports to its makers turned off."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def shorten_tags(tags: Sequence[str]) -> list[str]:
    """Fit each tag into W&B's limit. A hash of the whole tag keeps shortened tags distinct."""
    return [
        tag if len(tag) <= MAX_TAG_LENGTH else f"{tag[: MAX_TAG_LENGTH - 9]}-{hash_json(tag)[:8]}"
        for tag in tags
        if tag
    ]


def require_login(settings: LoggerSettings) -> None:
    """Raise a ``UserError`` where the client would wait for a key to be typed."""
    if settings.wandb and settings.online:
        with _translate_client_errors() as wandb:
            if not wandb.login(prompt=False, verify=False):
                raise UserError(
                    "logger.online=true needs a W&B key. Run 'wandb login', or set WANDB_API_KEY."
                )


@contextmanager
def open_wandb_run(settings: LoggerSettings, directory: Path, **options: Any) -> Iterator[Any]:
    """Start a W&B run, which ends as failed unless the block succeeds.

    Args:
        settings: The ``logger`` group.
        directory: Where the client writes its files.
        **options: Further arguments of ``wandb.init``.
    """
    with _translate_client_errors() as wandb:
        client_settings = wandb.Settings(
            console="off",
            disable_git=True,
            x_save_requirements=False,
            x_disable_meta=True,  # The metadata includes the command line, which can hold a key.
            x_disable_stats=not settings.online,
        )
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            mode="online" if settings.online else "offline",
            dir=directory,
            settings=client_settings,
            **options,
        )
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        try:
            run.finish(exit_code=exit_code)
        except Exception:  # Its service has ended. The client would fail again at exit without a teardown.
            with suppress(Exception, SystemExit):
                wandb.teardown()


def log_tables(
    settings: LoggerSettings, directory: Path, columns: Sequence[str], tables: Mapping[str, list[list[Any]]]
) -> None:
    """Send finished tables as the W&B Tables of one run.

    Args:
        settings: The ``logger`` group.
        directory: Where the client writes its files.
        columns: The column names, which all tables share.
        tables: The rows of each table, by name.
    """
    if not settings.wandb:
        return
    run_name = next(iter(tables)) if len(tables) == 1 else "tables"
    tags = shorten_tags([*settings.tags, *tables])
    with open_wandb_run(settings, directory, name=run_name, tags=tags, job_type="table") as run:
        table_class = import_wandb().Table
        run.log(
            {f"tables/{name}": table_class(columns=list(columns), data=rows) for name, rows in tables.items()}
        )


@contextmanager
def _translate_client_errors() -> Iterator[Any]:
    wandb = import_wandb()
    try:
        yield wandb
    except (wandb.Error, ValueError) as error:
        raise UserError(
            f"W&B cannot start ({truncate_message(error)}). "
            "Check your login and logger.*, or add logger=none."
        ) from error
