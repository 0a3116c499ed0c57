# MobileNet at CPU size, trained on tracks, which it links across cameras.
recipe: mobilenet-cpu
data: {labels: tracks}
input: {size: [128, 64], erase: 0.5}
