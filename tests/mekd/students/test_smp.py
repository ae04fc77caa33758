"""Students from segmentation-models-pytorch, compared with that library's own models."""

import numpy as np
import pytest
import safetensors.torch
import segmentation_models_pytorch as smp
import timm
import torch
import torch.nn.functional as F

import uavseg
from mekd.students.base import PYRAMID_STRIDES
from mekd.students.smp import build_smp_student
from mekd.students.smp_encoders import get_normalization
from uavseg.errors import UserError
from uavseg.export.pipeline import export_model
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.serialization import read_model
from uavseg.sweeps.single_run import train_run
from uavseg.training.fit import build_task

BACKBONE = "tu-test_convnext"
LOGIT_STRIDES = {
    **dict.fromkeys(("unet", "unetplusplus", "manet", "linknet"), 1),
    **dict.fromkeys(("fpn", "segformer", "upernet", "deeplabv3plus", "pan"), 4),
    **{"deeplabv3": 8, "pspnet": 8, "dpt": 2},
}
NARROW_OPTIONS = {
    **{decoder: {"decoder_channels": [16] * 5} for decoder in ("unet", "unetplusplus", "manet")},
    **{decoder: {"decoder_channels": 8} for decoder in ("deeplabv3", "deeplabv3plus", "upernet")},
    "dpt": {"decoder_intermediate_channels": [8] * 4, "decoder_fusion_channels": 8},
    "pspnet": {"psp_out_channels": 8},
}


def build_narrow_student(decoder, backbone=BACKBONE, **options):
    return build_smp_student(
        3, decoder=decoder, backbone=backbone, **NARROW_OPTIONS.get(decoder, {}), **options
    )


def assert_has_pyramid(student, size):
    images = torch.randn(2, 3, *size)
    outputs = student.eval().forward_with_features(images)
    levels = zip(student.encoder.channels, PYRAMID_STRIDES, strict=True)
    expected = [(2, channels, size[0] // stride, size[1] // stride) for channels, stride in levels]
    assert [level.shape for level in outputs.pyramid] == expected
    assert all(map(torch.equal, outputs.pyramid, student.encoder(images)))


@pytest.fixture
def make_smp_run(compose_run, tiny_overrides, disable_reports, tmp_path):
    def make(*overrides):
        base_overrides = [override for override in tiny_overrides if not override.startswith("student")]
        student_overrides = ["student=smp", f"student.backbone={BACKBONE}", "trainer.winograd=false"]
        return compose_run(*base_overrides, *student_overrides, f"runs_dir={tmp_path}", *overrides)

    return make


@pytest.mark.filterwarnings("ignore:Encoder does not have prefix tokens")
@pytest.mark.parametrize("decoder", smp.MODEL_ARCHITECTURES_MAPPING)
def test_student_matches_smp_model(decoder):
    torch.manual_seed(0)
    student = build_narrow_student(decoder).eval()
    torch.manual_seed(0)
    reference = smp.create_model(decoder, BACKBONE, None, classes=3, **NARROW_OPTIONS.get(decoder, {})).eval()
    images = torch.randn(1, 3, 128, 160)
    with torch.no_grad():
        logits = student(images)
        assert logits.shape[2] == 128 // LOGIT_STRIDES[decoder]
        upsampled = F.interpolate(logits, (128, 160), mode="bilinear", align_corners=True)
        torch.testing.assert_close(upsampled, reference(images))


@pytest.mark.parametrize("decoder", smp.MODEL_ARCHITECTURES_MAPPING)
def test_student_trains_on_smallest_crop(decoder):
    student = build_narrow_student(decoder)
    outputs = student.forward_with_features(torch.randn(2, 32, 32, 3).permute(0, 3, 1, 2))
    size = 32 // LOGIT_STRIDES[decoder]
    assert outputs.logits.shape == (2, 3, size, size)
    assert outputs.features[0].shape == (2, student.decoder.width, size, size)
    outputs.logits.sum().backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in student.parameters())
    if decoder != "pspnet":
        assert_has_pyramid(student, (32, 96))


@pytest.mark.parametrize(
    ("decoder", "backbone", "options"),
    [
        ("pspnet", BACKBONE, {"encoder_depth": 5}),
        ("pan", BACKBONE, {"encoder_output_stride": 32}),
        ("deeplabv3", "mobilenet_v2", {}),
        ("Segformer", "mit_b0", {}),
    ],
)
def test_encoder_has_pyramid(decoder, backbone, options):
    assert_has_pyramid(build_narrow_student(decoder, backbone, **options), (32, 64))


def test_student_freezes_unused_parameters_in_inference_mode():
    with torch.inference_mode():
        student = build_narrow_student("dpt", "tu-test_vit")
    frozen_names = {name for name, weight in student.named_parameters() if not weight.requires_grad}
    prefix = "encoder.backbone.model"
    assert frozen_names == {
        f"{prefix}.{layer}.{key}" for layer in ("norm", "head") for key in ("weight", "bias")
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["student.decoder=pspnet"], r"strides \[4, 8\], but MEKD.*encoder_depth=5"),
        (
            ["student.decoder=dpt", "student.backbone=tu-test_vit"],
            r"strides \[16, 16, 16, 16\].*hierarchical",
        ),
    ],
)
def test_mekd_refuses_encoder_without_pyramid(make_smp_run, overrides, message):
    run = make_smp_run(*overrides).warmup
    with pytest.raises(UserError, match=message):
        build_task(run, run.prepare_data())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"decoder": "unet++"}, r"student.decoder=unet\+\+ is not.*unetplusplus"),
        ({"backbone": "convnext_tiny"}, "student.backbone=convnext_tiny is not.*tu-convnext_tiny"),
        ({"backbone": "tu-local-dir:resnet18"}, "is not an encoder"),
        ({"decoder_channels": 8}, "student.decoder_channels=8 is not.*decoder_pyramid_channels"),
        ({"checkpoint_path": "weights.pth"}, "student.checkpoint_path=weights.pth is not"),
        ({"encoder_weights": "imagenet"}, "student.encoder_weights=imagenet is not"),
        ({"decoder_merge_policy": "max"}, "cannot run.*student.decoder_merge_policy=max"),
        ({"decoder": "linknet", "backbone": "mit_b0"}, "cannot run.*not supported for Linknet"),
    ],
)
def test_builder_refuses_invalid_settings(arguments, message):
    with pytest.raises(UserError, match=message):
        build_smp_student(3, **{"decoder": "fpn", "backbone": BACKBONE} | arguments)


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("resnet34", 0.485, 0.229),
        ("xception", 0.5, 0.5),
        ("dpn68", 124 / 255, 1 / (0.0167 * 255)),
        ("tu-vit_base_patch16_clip_224.openai", 0.48145466, 0.26862954),
    ],
)
def test_normalization_is_the_encoders(name, mean, std):
    assert [constants[0] for constants in get_normalization(name)] == pytest.approx([mean, std])


@pytest.mark.parametrize(
    ("decoder", "backbone", "key"),
    [("pspnet", BACKBONE, "stem.0.weight"), ("dpt", "tu-test_vit", "patch_embed.proj.weight")],
)
def test_timm_encoder_loads_only_complete_weights(decoder, backbone, key, tmp_path):
    student = build_narrow_student(decoder, backbone)
    state_dict = timm.create_model(backbone.removeprefix("tu-")).state_dict()
    safetensors.torch.save_file(state_dict, tmp_path / "all.safetensors")
    student.load_backbone(tmp_path / "all.safetensors")
    expected = state_dict.pop(key)
    assert any(torch.equal(weight, expected) for weight in student.encoder.parameters())
    safetensors.torch.save_file(state_dict, tmp_path / "partial.safetensors")
    with pytest.raises(UserError, match=r"partial\.safetensors"):
        student.load_backbone(tmp_path / "partial.safetensors")


def test_smp_encoder_loads_file_and_download(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    state_dict = smp.encoders.get_encoder("mobilenet_v2").state_dict()
    safetensors.torch.save_file(state_dict, path)
    repositories = []
    monkeypatch.setattr(smp.encoders, "hf_hub_download", lambda name, **_: repositories.append(name) or path)
    for source in (path, None):
        student = build_narrow_student("deeplabv3", "mobilenet_v2")
        student.load_backbone(source)
        torch.testing.assert_close(student.encoder.backbone.state_dict(), state_dict)
    assert set(repositories) == {"smp-hub/mobilenet_v2.imagenet"}
    safetensors.torch.save_file({"other": torch.zeros(1)}, path)
    with pytest.raises(UserError, match="a file of mobilenet_v2 weights"):
        student.load_backbone(path)


@pytest.mark.slow
def test_mekd_student_trains_and_exports(make_smp_run, tmp_path):
    student = ["student.decoder=deeplabv3", "student.backbone=tu-test_resnet", "+student.decoder_channels=8"]
    run = make_smp_run(*student, "expert=transformer", "budget.steps=4")
    train_run(run)
    network, info = read_model(run.model_file)
    assert network.decoder.width == 8
    assert info.mean == timm.get_pretrained_cfg("test_resnet").mean
    exported = uavseg.load(export_model(run.model_file, "onnx", tmp_path / "export"), device="cpu")
    tiles = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), dtype=np.uint8)
    expected = TorchEngine(network, info, "cpu", torch.float32)(tiles)
    np.testing.assert_allclose(exported.engine(tiles), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["cirkd", "brd"])
def test_student_without_pyramid_trains_under_feature_distiller(make_smp_run, loss):
    teacher = (
        "teacher=['recipe=student_only','student=timm','student.backbone=test_resnet','student.width=8']"
    )
    run = make_smp_run(
        f"loss={loss}", teacher, "student.decoder=pspnet", "+student.psp_out_channels=8", "budget.steps=2"
    )
    train_run(run)
    assert run.model_file.exists()


@pytest.mark.slow
def test_student_trains_as_drone_detector(make_smp_run):
    run = make_smp_run("recipe=realtime", "student.decoder=linknet", "budget.steps=2")
    train_run(run)
    assert read_model(run.model_file)[1].channels == 1
