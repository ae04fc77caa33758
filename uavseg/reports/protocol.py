"""Phrases on a run's protocol that reports and the notes of tables share."""

from uavseg.config.schemas import Config, TestTimeAugmentation


def get_dataset_title(config: Config) -> str:
    """Return the dataset's display name: ``dataset.title``, or else ``dataset.name``."""
    return config.dataset.title or config.dataset.name


def describe_protocol_options(config: Config, *, is_one_fold: bool = True) -> list[str]:
    """Return a sentence each for cross-validation, gradient accumulation and test-time augmentation, if used.

    Args:
        config: The run's settings.
        is_one_fold: Whether the reported scores are those of ``dataset.fold`` alone.
    """
    sentences = []
    dataset = config.dataset
    if dataset.folds is not None:
        scope = f", fold {dataset.fold} only" if is_one_fold else ""
        sentences.append(f"{dataset.folds}-fold cross-validation on train and val{scope}.")
    batch_count = config.trainer.accumulate_grad_batches
    if batch_count > 1:
        sentences.append(
            f"Gradient accumulation over {batch_count} batches, "
            f"for an effective batch size of {batch_count * config.budget.batch}."
        )
    if config.evaluation.tta is not TestTimeAugmentation.none:
        sentences.append(f"Test-time augmentation: {config.evaluation.tta.value}.")
    return sentences
