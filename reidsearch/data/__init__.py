"""The input pipeline: data set readers, validation, splits, the decoded-image cache, sampling and augmentation."""
