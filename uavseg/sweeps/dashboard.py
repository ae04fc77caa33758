"""The W&B workspace that compares a project's runs."""

from typing import Any

from uavseg.config.schemas import LoggerSettings
from uavseg.errors import require_extra
from uavseg.training.wandb_client import require_login

# Regular expressions over the logged metric names, so that a panel covers any expert and any class.
METRIC_PATTERNS_BY_SECTION = {
    "Validation": {
        "mIoU of the student and each expert": "val/(miou|expert_miou/.*)",
        "Drones": "val/(dice_loss|pixels/iou|detection/f1)",
    },
    "Supervised losses": {
        "Total": "loss/total",
        "Student": "loss/(cross_entropy|dice)",
        "Experts": "loss/(transformer|mamba|dilated|attention|density).*",
    },
    "Distillation": {
        "Terms": "loss/(logit|feature|boundary|routing)",
        "Gate": "train/gate",
        "Spread of the routing weights": "train/routing_spread",
        "Feature similarity": "train/.*_similarity",
    },
    "Optimization": {
        "Learning rate": "train/learning_rate",
        "Gradient norm": "train/gradient_norm",
        "Images per second": "train/images_per_second",
    },
}


def build_workspace(entity: str, project: str) -> Any:
    """Build the ``wandb_workspaces`` workspace, without using the network.

    Args:
        entity: The W&B user or team.
        project: The W&B project, as in ``logger.project``.
    """
    with require_extra("dashboard", "The dashboard"):
        import wandb_workspaces.reports.v2 as reports
        import wandb_workspaces.workspaces as workspaces

    panels_by_section: dict[str, list[Any]] = {
        "Results": [
            reports.BarPlot(title="Final scores", metrics=["val/miou", "val/mf1", "val/oa"]),
            reports.MediaBrowser(media_keys=["examples/1", "examples/2", "examples/3"]),
        ]
    }
    for section, patterns in METRIC_PATTERNS_BY_SECTION.items():
        panels_by_section[section] = [
            reports.LinePlot(title=title, x="step", metric_regex=pattern)
            for title, pattern in patterns.items()
        ]
    return workspaces.Workspace(
        name="uavseg",
        entity=entity,
        project=project,
        sections=[
            workspaces.Section(name=section, panels=panels, is_open=True)
            for section, panels in panels_by_section.items()
        ],
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Metric("Group")]),
    )


def publish_workspace(entity: str, project: str) -> str:
    """Save the workspace to W&B, and return its URL.

    Args:
        entity: The W&B user or team.
        project: The W&B project, as in ``logger.project``.
    """
    require_login(
        LoggerSettings(wandb=True, online=True, project=project, entity=entity, group=None, tags=[])
    )
    return str(build_workspace(entity, project).save().url)
