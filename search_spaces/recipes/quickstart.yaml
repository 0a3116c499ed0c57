# The ratio loss at a size that trains in seconds.
recipe: ratio-cpu
input: {size: [96, 48]}
train: {steps: 120, identities: null, images: 2}
