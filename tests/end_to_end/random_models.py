"""Model files for 6x6 images, in which the layers meet in arrangements that no family has."""

import random


class RandomModelFile:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.values = [("images", (3, 6, 6))]
        for _ in range(12):
            self.random.choice([self.weighted, self.plain, self.moved, self.joined])()
        self.add("dense {}", None)
        self.text = "\n".join(self.lines)

    def add(self, op, shape, *inputs):
        name = f"v{len(self.values)}"
        self.lines.append(f'layer {{ name: "{name}" {op} input: {list(inputs)} }}')
        self.values.append((name, shape))
        return name

    def add_one_of(self, *choices):
        self.add(*self.random.choice(choices))

    def weighted(self):
        _, (_, h, w) = self.values[-1]
        width = self.random.choice([6, 12])
        self.add_one_of(
            (f"conv {{ filters: {width} size: 3 dilation: 2 }}", (width, h, w)),
            (f"token_dense {{ units: {width} }}", (width, h, w)),
            (f"token_dense {{ units: {width} bias: false }}", (width, h, w)),
            (f"dense {{ units: {width} }}", (width, 1, 1)),
        )

    def plain(self):
        _, (c, h, w) = self.values[-1]
        kinds = ["gelu", "silu", "hard_swish", "layer_norm", "batch_norm", "dropout"]
        self.add_one_of(
            *((f"{kind} {{}}", (c, h, w)) for kind in kinds if c > 2 or kind != "layer_norm"),
            *[("attention {}", (c // 3, h, w))] * (c % 3 == 0),
            ("mean {}", (c, 1, 1)),
            ("average_pool { size: 2 stride: 1 padding: SAME }", (c, h, w)),
            ("resize { size: [2, 3] antialias: true }", (c, 2, 3)),
        )

    def moved(self):
        _, (c, h, w) = self.values[-1]
        self.add_one_of(
            (f"reshape {{ shape: [{c}, -1] }}", (c, h * w, 1)),
            (f"reshape {{ shape: [{c}, {w}, {h}] }}", (c, w, h)),
            (f"reshape {{ shape: [{h}, {c}, {w}] }}", (h, c, w)),
            ("transpose { order: [2, 0, 1] }", (w, c, h)),
            ("slice { step: 2 }", ((c + 1) // 2, h, w)),
            ("slice { axis: ROWS step: 2 }", (c, (h + 1) // 2, w)),
            ("slice { axis: COLUMNS begin: -1 }", (c, h, 1)),
        )

    def joined(self):
        last, (c, h, w) = self.values[-1]
        op, other, shape = self.random.choice(
            [
                ("add {}", (c, h, w), (c, h, w)),
                ("add {}", (c, 1, 1), (c, h, w)),
                ("multiply {}", (c, 1, 1), (c, h, w)),
                ("concat {}", (c, h, w), (2 * c, h, w)),
                ("concat { axis: ROWS }", (c, 1, w), (c, h + 1, w)),
            ]
        )
        earlier = [name for name, shape in self.values[:-1] if shape == other]
        if not earlier or self.random.random() < 0.3:
            order = self.random.choice(["true", "false"])
            fields = f"shape: {list(other)} channels_last: {order} stddev: 1"
            earlier = [self.add(f"parameter {{ {fields} }}", other)]
        self.add(op, shape, *self.random.sample([last, self.random.choice(earlier)], 2))
