# DINOv2's large ViT, for a GPU. Not measured: dinov2-gpu's settings, with the layer decay spread over twice the blocks.
recipe: dinov2-gpu
model: {backbone: vit_large_patch14_dinov2.lvd142m}
train: {steps: 8000, layer_decay: 0.92}
