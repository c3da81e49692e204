"""An ordinary OneFlow training script, which knows nothing of memplan. docs/guides/oneflow.md runs it."""

import oneflow as flow
from oneflow import nn


class Training(nn.Graph):  # type: ignore[misc]
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.loss = model, nn.CrossEntropyLoss()
        self.add_optimizer(flow.optim.SGD(model.parameters(), lr=0.05, momentum=0.9))

    def build(self, images: flow.Tensor, labels: flow.Tensor) -> flow.Tensor:
        loss = self.loss(self.model(images), labels)
        loss.backward()
        return loss


flow.manual_seed(0)
layers = [nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU()) for channels in (3, 8, 8)]
step = Training(nn.Sequential(*layers, nn.MaxPool2d(4), nn.Flatten(), nn.Linear(8 * 8 * 8, 10)))
images, labels = flow.randn(16, 3, 32, 32), flow.randint(0, 10, (16,))
for _ in range(5):
    print(step(images, labels).item())
