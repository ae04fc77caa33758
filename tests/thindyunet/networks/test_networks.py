import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from benchmarks.drones import run_baseline_forward
from thindyunet.networks.dynamic import DynamicConv
from thindyunet.networks.smp import smp
from thindyunet.networks.thindyunet import thindyunet
from thindyunet.networks.transunet import transunet
from uavseg.errors import UserError
from uavseg.ops.convolution import use_winograd


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def assert_relative_error(actual, expected, tolerance=2e-5):
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize(
    ("build_network", "options", "expected_count"),
    [
        (thindyunet, {}, 1_341_385),
        (thindyunet, {"depth": 6}, 1_155_557),
        (thindyunet, {"kernels": 0}, 1_073_729),
        (transunet, {}, 4_239_649),
        (smp, {"decoder": "unet"}, 24_436_369),
        (smp, {"decoder": "pan"}, 21_475_816),
        (smp, {"decoder": "pspnet"}, 21_437_985),
    ],
)
def test_network_matches_published_parameter_count(build_network, options, expected_count):
    with torch.device("meta"):
        network = build_network(1, **options)
    assert sum(parameter.numel() for parameter in network.parameters()) == expected_count


def test_dynamic_conv_matches_per_image_loop():
    layer = DynamicConv(8, 4, num_kernels=3, temperature=0.05)
    layer.double()
    batch = torch.randn(3, 8, 1, 1).double() + torch.randn(3, 8, 7, 9).double()
    hidden_layer, _, output_layer = layer.excitation
    expected = []
    batch_weights = []
    for features in batch:
        hidden = (hidden_layer.weight @ features.mean(dim=(1, 2))).clamp(min=0)
        exponentials = ((output_layer.weight @ hidden + output_layer.bias) / 0.05).exp()
        weights = exponentials / exponentials.sum()
        kernel = sum(
            weight * candidate
            for weight, candidate in zip(weights, layer.get_candidate_kernels(), strict=True)
        )
        expected.append(F.conv2d(features, kernel, padding=1))
        batch_weights.append(weights)
    assert torch.stack(batch_weights).std(dim=0).max() > 0.1
    assert_relative_error(layer(batch), torch.stack(expected), 1e-12)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(3, 32, 13, 18), (400, 16, 1, 1), (1, 48, 24, 24)])
def test_winograd_conv_and_gradients_match_float64(shape, memory_format, thread_count):
    features = torch.randn(shape).to(memory_format=memory_format)
    tensors = [features, torch.randn(48, shape[1], 3, 3), torch.randn(48)]
    arguments = [tensor.clone().requires_grad_() for tensor in tensors]
    reference_arguments = [tensor.double().requires_grad_() for tensor in tensors]
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with use_winograd():
            actual = F.conv2d(*arguments, padding=1)
        expected = F.conv2d(*reference_arguments, padding=1)
        assert "Winograd" in actual.grad_fn.name()
        output_gradient = torch.randn_like(actual)
        actual.backward(output_gradient)
    finally:
        torch.set_num_threads(original_thread_count)
    expected.backward(output_gradient.double())
    assert_relative_error(actual, expected)
    for argument, reference_argument in zip(arguments, reference_arguments, strict=True):
        assert_relative_error(argument.grad, reference_argument.grad)


def test_thindyunet_matches_paper_equations():
    network = thindyunet(1, width=16).eval()
    images = torch.rand(2, 3, 128, 128)
    with torch.no_grad():
        actual = network(images)
        expected = run_baseline_forward(network.double(), images.double())
    assert_relative_error(actual, expected, 1e-4)


@pytest.mark.parametrize("size", [(1, 1), (37, 50)])
def test_thindyunet_is_batch_invariant_at_any_size(size):
    network = thindyunet(1, width=16).eval()
    images = torch.rand(3, 3, *size) * torch.tensor([0.1, 1, 5]).view(3, 1, 1, 1)
    with torch.no_grad():
        batch_logits = network(images)
        assert batch_logits.shape == (3, 1, *size)
        assert_relative_error(torch.cat([network(image[None]) for image in images]), batch_logits, 1e-3)


def test_thindyunet_rejects_pretrained_weights():
    with pytest.raises(UserError, match="no pretrained backbone"):
        thindyunet(1, width=8).load_backbone(None)


def test_smp_loads_only_complete_weights(tmp_path):
    resnet = timm.create_model("resnet18")
    network = smp(1, decoder="pspnet", backbone="resnet18")
    save_file(resnet.state_dict(), tmp_path / "complete.safetensors")
    network.load_backbone(tmp_path / "complete.safetensors")
    assert torch.equal(network.model.encoder.layer2[0].conv1.weight, resnet.layer2[0].conv1.weight)

    save_file({"conv1.weight": resnet.state_dict()["conv1.weight"]}, tmp_path / "partial.safetensors")
    with pytest.raises(UserError, match=r"Cannot load .*partial\.safetensors"):
        network.load_backbone(tmp_path / "partial.safetensors")
