# DINOv2's base ViT, for a GPU. Not measured: size, batch and augmentation are TransReID's, and the rest is dinov2-cpu's.
recipe: dinov2-cpu
input: {size: [252, 126], pad: 10, erase: 0.5}
model: {backbone: vit_base_patch14_dinov2.lvd142m, frozen_blocks: 0, patch_dropout: 0, drop_path: 0.1}
train: {steps: 12000, images: 4, backbone_lr: 0.1, schedule: cosine, warmup: 0.05}
