# MobileNet at CPU size, trained on clusters of the images. It reads no identity.
recipe: mobilenet-cpu
data: {labels: none}
pseudo_labels: {min_size: 4, max_distance: 0.6} # for thousands of images; with hundreds, use 2 and 0.7
input: {size: [128, 64], erase: 0.5}
