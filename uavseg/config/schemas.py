"""The types of the shared settings. Their defaults and descriptions are in ``uavseg.conf``."""

import math
from dataclasses import dataclass, field, fields
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Interval, Len

from uavseg.config.constraints import (
    InputSize,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
    require,
)
from uavseg.config.parsing import parse_settings
from uavseg.errors import UserError
from uavseg.structures import TaskType


@dataclass
class ExtensibleSettings:
    """A config group to which a plug-in adds keys. Keys that are not fields become attributes as well."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "allow", "coerce_numbers_to_str": True}

    @property
    def options(self) -> dict[str, Any]:
        """The values of the keys that the schema does not declare."""
        declared = {declaration.name for declaration in fields(self)}
        return {key: value for key, value in vars(self).items() if key not in declared}

    def __getitem__(self, key: str) -> Any:
        """Give a plug-in the same access to its keys as a ``DictConfig`` does."""
        return vars(self)[key]

    def to_schema[Schema: ExtensibleSettings](self, schema: type[Schema], group: str) -> Schema:
        """Return these settings as an instance of ``schema``.

        Args:
            schema: The type that the caller needs. Only a YAML file that did not name it is parsed again.
            group: The group's key, for error messages.
        """
        return self if isinstance(self, schema) else parse_settings(schema, vars(self), group)


@dataclass
class RecipeSettings(ExtensibleSettings):
    """The constants of a recipe, which other groups read through interpolations."""


@dataclass
class DatasetSettings(ExtensibleSettings):
    """The ``dataset`` group. ``options`` holds the layout's ``_target_`` and its further arguments."""

    name: str
    root: str | None = None
    labeled_share: Annotated[float, Interval(gt=0, le=1)] = 1.0
    allow_overlap: bool = False
    unlabeled: str | None = None
    title: str | None = None
    folds: Annotated[int, Ge(2)] | None = None
    fold: NonNegativeInt | None = None

    def __post_init__(self) -> None:
        if self.folds is None:
            require(self.fold is None, f"dataset.fold={self.fold} needs dataset.folds, the number of folds")
            return
        fold_range = f"from 0 to {self.folds - 1}"
        require(self.fold is not None, f"dataset.folds={self.folds} needs dataset.fold, {fold_range}")
        require(
            self.fold in range(self.folds),
            f"dataset.fold={self.fold} is out of range: with dataset.folds={self.folds} it is {fold_range}",
        )

    @property
    def has_unlabeled_source(self) -> bool:
        """Whether ``unlabeled`` names files, or ``labeled_share`` withholds labels."""
        return self.unlabeled is not None or self.labeled_share < 1

    def get_layout_config(self) -> dict[str, Any]:
        """Return the layout's ``_target_`` and arguments, for ``hydra.utils.instantiate``."""
        # Hydra would interpolate a "${" in a string once more, but not in a Path.
        root = {} if self.root is None else {"root": Path(self.root)}
        return {"name": self.name, **root, **self.options}


@dataclass
class StudentSettings(ExtensibleSettings):
    """The ``student`` group. ``options`` holds the keyword arguments of the architecture.

    Attributes:
        architecture: The name of an entry point. With ``_target_``, that dotted path takes its place.
    """

    name: str
    architecture: str = ""
    pretrained: bool | str | None = False
    init: str | None = None
    partly_pretrained: bool = False
    _target_: str | None = None

    def __post_init__(self) -> None:
        self.architecture = self._target_ or self.architecture
        require(
            bool(self.architecture), f"student={self.name} needs student.architecture or student._target_"
        )


@dataclass
class ExpertSettings(ExtensibleSettings):
    """The ``expert`` group.

    Attributes:
        members: For each expert, its class as ``_target_`` and its keyword arguments.
    """

    width: PositiveInt
    density: bool
    members: dict[str, Any]


@dataclass
class TermSettings(ExtensibleSettings):
    """An entry of ``loss.terms``. ``options`` holds the arguments of its class.

    Attributes:
        after_warmup: Whether the term acts only after the warm-up, which it then shares with other runs.
    """

    _target_: str
    weight: float = 1.0
    after_warmup: bool = False


@dataclass
class LossSettings(ExtensibleSettings):
    """The base of each loss's schema.

    Attributes:
        terms: The plain values of further loss terms, by name.
        TASK_TYPE: What the models that this loss trains predict.
        READS_VIDEOS: Whether it trains a video model. Only such a loss accepts ``dataset=antiuav``.
        OPTIONAL_GROUPS: Which of ``teacher``, ``dataset.unlabeled``, ``expert`` and ``schedule`` (beyond the
            keys of :class:`ScheduleSettings`) its task reads. Overriding any other stops the command.
        AUGMENTATION_KEYS: For each key of ``augmentation`` that its task applies itself, its own key. A
            value under the former is moved to the latter.
    """

    name: str
    task: str
    terms: dict[str, Any] = field(default_factory=dict, kw_only=True)

    TASK_TYPE: ClassVar[TaskType] = TaskType.SEGMENTATION
    READS_VIDEOS: ClassVar[bool] = False
    OPTIONAL_GROUPS: ClassVar[tuple[str, ...]] = ()
    AUGMENTATION_KEYS: ClassVar[dict[str, str]] = {}

    @property
    def extra_terms(self) -> dict[str, TermSettings]:
        """The typed entries of ``terms``."""
        return {
            name: parse_settings(TermSettings, term, f"loss.terms.{name}")
            for name, term in self.terms.items()
        }

    def list_unused_settings(self, config: Config) -> list[str]:
        """Return any further keys, or groups of keys, that its task does not read under ``config``."""
        return []


@dataclass
class UnlabeledFrameSettings:
    """``loss.footage``: how a loss that reads ``dataset.unlabeled`` samples its frames."""

    share: Annotated[float, Interval(gt=0, le=1)]
    frames: PositiveInt
    megapixels: PositiveFloat


@dataclass
class ScheduleSettings(ExtensibleSettings):
    """The base of each schedule's schema."""

    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    learning_rate_ramp: UnitInterval
    warmup: Annotated[float, Interval(ge=0, lt=1)]


@dataclass
class OptimizerSettings(ExtensibleSettings):
    """The ``optimizer`` group. ``options`` holds the arguments of its class."""

    _target_: str
    backbone_lr_scale: NonNegativeFloat = 1.0

    def __post_init__(self) -> None:
        for key, replacement in (("lr", "learning_rate"), ("weight_decay", "weight_decay")):
            require(
                key not in self.options, f"optimizer.{key} is not read; set schedule.{replacement} instead"
            )


class Decay(Enum):
    """The values of ``scheduler.name``."""

    auto = "auto"
    cosine = "cosine"
    poly = "poly"
    constant = "constant"


@dataclass
class SchedulerSettings(ExtensibleSettings):
    """The ``scheduler`` group."""

    name: Decay = Decay.auto
    power: PositiveFloat | None = None
    _target_: str | None = None

    def __post_init__(self) -> None:
        require(
            self._target_ is None or self.name is Decay.auto,
            f"scheduler._target_={self._target_} replaces scheduler={self.name.value}; give only one of them",
        )
        require(
            self.name is not Decay.poly or self.power is not None, "scheduler.name=poly needs scheduler.power"
        )
        require(
            self.name is Decay.poly or self._target_ is not None or self.power is None,
            f"scheduler.power={self.power} needs scheduler=poly",
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of ``_target_``."""
        return self.options if self.power is None else self.options | {"power": self.power}


@dataclass
class BudgetSettings:
    """The ``budget`` group: the size of a run."""

    name: str
    steps: PositiveInt
    batch: Annotated[int, Ge(2)]  # BatchNorm needs two samples.
    crop: InputSize
    validations: PositiveInt
    validation_images: PositiveInt | None
    validation_side: PositiveInt | None
    downloads: bool
    epochs: PositiveFloat | None = None


@dataclass
class AugmentationSettings:
    """The ``augmentation`` group."""

    scale: Annotated[list[PositiveFloat], Len(2, 2)]
    flip: UnitInterval
    jitter: UnitInterval
    small_quantile: UnitInterval
    focus: UnitInterval = 0.0
    vertical_flip: UnitInterval = 0.0
    rotate90: UnitInterval = 0.0
    distortion: UnitInterval | None = None
    clutter: UnitInterval | None = None
    smudges: UnitInterval | None = None
    specks: UnitInterval | None = None
    stalks: UnitInterval | None = None
    invert: UnitInterval | None = None
    transforms: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(
            self.scale[0] <= self.scale[1],
            f"augmentation.scale={self.scale} must have the smaller factor first",
        )


class TestTimeAugmentation(Enum):
    """The values of ``evaluation.tta``."""

    none = "none"
    flip = "flip"


@dataclass
class EvaluationSettings:
    """The ``evaluation`` group: how frames are fed to the network and scored."""

    tile: InputSize
    tile_stride: InputSize
    boundary_tolerance: NonNegativeFloat
    feed: str = "tiled"
    threshold: Annotated[float, Interval(gt=0, lt=1)] | None = None
    tta: TestTimeAugmentation = TestTimeAugmentation.none

    def __post_init__(self) -> None:
        require(
            self.tile_stride <= self.tile,
            f"evaluation.tile_stride={self.tile_stride} exceeds evaluation.tile={self.tile}",
        )


class Precision(Enum):
    """The values of ``trainer.precision``."""

    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


class ProfilerName(Enum):
    """The values of ``trainer.profiler``."""

    simple = "simple"
    advanced = "advanced"
    pytorch = "pytorch"


@dataclass
class TrainerSettings:
    """The ``trainer`` group: devices, precision and intervals."""

    device: str
    devices: PositiveInt
    precision: Precision
    winograd: bool
    workers: NonNegativeInt | None
    log_every: PositiveInt
    checkpoint_seconds: float
    num_nodes: PositiveInt = 1
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: PositiveFloat | None = None
    profiler: ProfilerName | None = None
    compile: Any = "auto"  # OmegaConf cannot merge a union that has a default.

    def __post_init__(self) -> None:
        require(
            isinstance(self.compile, bool) or self.compile == "auto",
            f"trainer.compile={self.compile} must be auto, true or false",
        )

    @property
    def world_size(self) -> int:
        """The number of processes that share each batch."""
        return self.devices * self.num_nodes


@dataclass
class LoggerSettings:
    """The ``logger`` group.

    Attributes:
        backends: For each further Lightning logger, its class as ``_target_`` and its arguments.
    """

    wandb: bool
    online: bool
    project: str
    entity: str | None
    group: str | None
    tags: list[str]
    log_model: bool = False
    backends: dict[str, Any] = field(default_factory=dict)


class StalePolicy(Enum):
    """What to do with a run whose code has changed since it was trained."""

    stop = "stop"
    reuse = "reuse"
    retrain = "retrain"


@dataclass
class Config:
    """All settings of one run.

    Attributes:
        callbacks: For each Lightning callback, its class as ``_target_`` and its arguments.
        teacher: The path of the teacher's model file.
        untrained_teacher: The settings of a teacher whose model file does not exist yet. Only the checks
            before training set this, to build the teacher with random weights. It is not a config key.
    """

    recipe: RecipeSettings
    dataset: DatasetSettings
    student: StudentSettings
    expert: ExpertSettings
    loss: LossSettings
    schedule: ScheduleSettings
    optimizer: OptimizerSettings
    scheduler: SchedulerSettings
    callbacks: dict[str, Any]
    teacher: str | None
    budget: BudgetSettings
    augmentation: AugmentationSettings
    evaluation: EvaluationSettings
    trainer: TrainerSettings
    logger: LoggerSettings
    seed: int
    data_dir: Path
    runs_dir: Path
    tables_dir: Path
    cache_dir: Path
    stale: StalePolicy
    trusted_code: list[str]
    untrained_teacher: Config | None = field(default=None, metadata={"is_config_key": False})

    def __post_init__(self) -> None:
        trainer = self.trainer
        nodes = f" × trainer.num_nodes={trainer.num_nodes}" if trainer.num_nodes > 1 else ""
        require(
            self.budget.batch % trainer.world_size == 0,
            f"budget.batch={self.budget.batch} is not divisible by trainer.devices={trainer.devices}{nodes}",
        )
        for name, term in self.loss.extra_terms.items():
            require(math.isfinite(term.weight), f"loss.terms.{name}.weight={term.weight} must be finite")
        for key in ("clutter", "stalks"):
            probability = getattr(self.augmentation, key)
            require(
                not probability or self.task_type is TaskType.DETECTION,
                f"augmentation.{key}={probability} draws unlabeled objects on the background of a detection "
                f"task, but loss={self.loss.name} segments scenes, in which every object has a class",
            )
        scheduler = self.scheduler
        if scheduler._target_ is None and scheduler.options:
            raise UserError(f"Nothing reads the setting scheduler.{min(scheduler.options)}. Remove it.")

    @property
    def default_decay(self) -> Decay:
        """The decay of ``scheduler.name=auto``. A schedule can turn the cosine off."""
        return Decay.cosine if getattr(self.schedule, "cosine", True) else Decay.constant

    @property
    def decay(self) -> Decay:
        """The decay of the learning rate."""
        return self.default_decay if self.scheduler.name is Decay.auto else self.scheduler.name

    @property
    def task_type(self) -> TaskType:
        """What the model predicts. A loss without a schema selects detection by setting a threshold."""
        return self.loss.TASK_TYPE if self.evaluation.threshold is None else TaskType.DETECTION

    @property
    def warmup_steps(self) -> int:
        """The length of the first stage. A stage that exists has at least one step, however short the run."""
        if not self.schedule.warmup:
            return 0
        steps = max(1, round(self.schedule.warmup * self.budget.steps))
        return min(steps, self.budget.steps - 1)

    def describe_budget(self) -> str:
        """Return the budget as a phrase for captions, such as "quick, 500 steps of 8 crops of 256×256"."""
        budget = self.budget
        samples = "frames stretched to" if self.evaluation.feed == "stretched" else "crops of"
        unit = "epoch" if budget.epochs == 1 else "epochs"
        epochs = "" if budget.epochs is None else f" ({budget.epochs:g} {unit})"
        parts = [
            budget.name,
            f"{budget.steps:,} steps{epochs} of {budget.batch} {samples} {budget.crop}×{budget.crop}",
        ]
        if budget.validation_images is not None:
            parts.append(f"scored on at most {budget.validation_images} images")
        if budget.validation_side is not None:
            parts.append(f"cut to {budget.validation_side} pixels a side")
        return ", ".join(parts)
