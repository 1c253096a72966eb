"""The names that `builtin:` takes. They are listed here so that a config can be checked without Paddle."""

VISION_MODELS = (
    "alexnet",
    *(f"densenet{depth}" for depth in (121, 161, 169, 201, 264)),
    "googlenet",
    "inception_v3",
    "lenet",
    *(f"mobilenet_{kind}" for kind in ("v1", "v2", "v3_small", "v3_large")),
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152)),
    *(f"resnext{depth}_{groups}x4d" for depth in (50, 101, 152) for groups in (32, 64)),
    *(f"shufflenet_v2_{kind}" for kind in ("x0_25", "x0_33", "x0_5", "x1_0", "x1_5", "x2_0", "swish")),
    "squeezenet1_0",
    "squeezenet1_1",
    *(f"vgg{depth}" for depth in (11, 13, 16, 19)),
    "wide_resnet50_2",
    "wide_resnet101_2",
)
OWN_MODELS = ("bert", "llama", "swin", "transformer", "unet", "vit")
BUILTIN_MODELS = (*VISION_MODELS, *OWN_MODELS)
