from torch import nn

from uavseg.training.fit import build_task, fit


def test_dilated_depthwise_gradient_is_correct_in_bfloat16(make_tiny_run):
    layer = nn.Conv2d(32, 32, 3, padding=12, dilation=12, groups=32)
    errors = []

    def record_error(_, inputs, output):
        if not output.requires_grad:
            return
        output.retain_grad()

        def compare_gradient(gradient):
            expected = nn.grad.conv2d_weight(
                inputs[0].double(), gradient.shape, output.grad.double(), padding=12, dilation=12, groups=32
            )
            errors.append(((gradient - expected).norm() / expected.norm()).item())
            handle.remove()

        handle = layer.weight.register_hook(compare_gradient)

    layer.register_forward_hook(record_error)
    run = make_tiny_run("recipe=student_only", "trainer.precision=bfloat16", "budget.crop=64")
    task = build_task(run, run.prepare_data())
    task.student = nn.Sequential(nn.Conv2d(3, 32, 2, 2), layer, nn.Conv2d(32, task.info.channels, 1))
    run.initialize_directory()
    fit(task, run)
    assert len(errors) == 12 and all(error < 0.01 for error in errors)
