"""Reference implementations of the losses, as plain loops over Python floats. Each has its loss's config name."""

import math
from statistics import mean


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def l2_normalize(a):
    return [x / math.sqrt(dot(a, a)) for x in a]


def cos(a, b):
    return dot(l2_normalize(a), l2_normalize(b))


def softplus(x):
    return math.log1p(math.exp(x))


def log_sum_exp(values):
    return math.log(sum(map(math.exp, values)))


def compute_identity_losses(batch, smoothing, compute_logit):
    losses = []
    for vector, label in zip(batch.embedding, batch.labels, strict=True):
        logits = [compute_logit(vector, weight, index == label) for index, weight in enumerate(batch.class_weights)]
        losses.append(log_sum_exp(logits) - (1 - smoothing) * logits[label] - smoothing * mean(logits))
    return losses


def softmax(batch, smoothing, dropout):
    return compute_identity_losses(batch, smoothing, lambda f, w, is_target: dot(f, w))


def normsoftmax(batch, smoothing, scale):
    return compute_identity_losses(batch, smoothing, lambda f, w, is_target: scale * cos(f, w))


def lmcl(batch, smoothing, scale, margin):
    return compute_identity_losses(batch, smoothing, lambda f, w, is_target: scale * (cos(f, w) - margin * is_target))


def arcface(batch, smoothing, scale, margin):
    def compute_logit(f, w, is_target):
        angle = math.acos(cos(f, w)) + margin * is_target
        return scale * (math.cos(angle) if angle <= math.pi else cos(f, w) - margin * math.sin(margin))

    return compute_identity_losses(batch, smoothing, compute_logit)


def compute_circle_logit(s, positive, gamma, m):
    return gamma * max(0, 1 + m - s) * (s - (1 - m)) if positive else gamma * max(0, s + m) * (s - m)


def circle(batch, smoothing, gamma, margin):
    return compute_identity_losses(
        batch, smoothing, lambda f, w, is_target: compute_circle_logit(cos(f, w), is_target, gamma, margin)
    )


def ohem(losses, keep):
    return mean(sorted(losses, reverse=True)[: max(1, int(keep * len(losses)))])


def ratio(batch, epsilon):
    ratios = []
    for label in set(batch.labels):
        class_weight = batch.class_weights[label]
        intra_distance = max(
            1 - cos(f, class_weight) for f, y in zip(batch.embedding, batch.labels, strict=True) if y == label
        )
        inter_distance = min(
            1 - cos(class_weight, other) for index, other in enumerate(batch.class_weights) if index != label
        )
        ratios.append(intra_distance / (inter_distance + epsilon))
    return mean(ratios)


def list_pair_indices(batch, anchor, is_positive):
    return [j for j, label in enumerate(batch.labels) if j != anchor and (label == batch.labels[anchor]) == is_positive]


def triplet(batch, margin, soft, normalize, reduction, get_target=None):
    normalize_vector = l2_normalize if normalize else list
    losses = []
    for a, anchor in enumerate(batch.features):
        positive_distance, negative_distance = (
            reduce(
                math.dist(
                    normalize_vector(anchor), normalize_vector(get_target(a, j) if get_target else batch.features[j])
                )
                for j in list_pair_indices(batch, a, is_positive)
            )
            for reduce, is_positive in ((max, True), (min, False))
        )
        losses.append(
            softplus(positive_distance - negative_distance + margin)
            if soft
            else max(0, positive_distance - negative_distance + margin)
        )
    return sum(losses) if reduction == "sum" else mean(losses)


def pose_triplet(batch, **settings):
    rows = list(zip(batch.pose, batch.extras["pose_logits"], strict=True))
    poses = [pose if pose >= 0 else logits.index(max(logits)) for pose, logits in rows]
    pose_loss = mean(log_sum_exp(logits) - logits[pose] for pose, logits in rows if pose >= 0)
    return pose_loss + triplet(
        batch,
        **settings,
        get_target=lambda a, j: (batch.features if poses[a] == poses[j] else batch.extras["cross_features"])[j],
    )


def weighted_triplet(batch):
    def compute_weighted_distance(a, is_positive, sign):
        distances = [math.dist(batch.features[a], batch.features[j]) for j in list_pair_indices(batch, a, is_positive)]
        return sum(d * math.exp(sign * d) for d in distances) / sum(math.exp(sign * d) for d in distances)

    return mean(
        softplus(compute_weighted_distance(a, True, 1) - compute_weighted_distance(a, False, -1))
        for a in range(len(batch.labels))
    )


def local_circle(batch, gamma, margin):
    def compute_logits(a, is_positive, modality):
        indices = [j for j in list_pair_indices(batch, a, is_positive) if batch.modality[j] == modality]
        return [
            compute_circle_logit(cos(batch.embedding[a], batch.embedding[j]), is_positive, gamma, margin)
            for j in indices
        ]

    def compute_term(anchors, targets):
        return mean(
            softplus(
                log_sum_exp(compute_logits(a, False, targets))
                + log_sum_exp(-x for x in compute_logits(a, True, targets))
            )
            for a, modality in enumerate(batch.modality)
            if modality == anchors
        )

    return compute_term(0, 0) + compute_term(1, 1) + (compute_term(0, 1) + compute_term(1, 0)) / 2


def verification(batch, layer, dropout, classify, alpha=None, gamma=0):
    count, losses = len(batch.labels), []
    for a in range(count):
        positive = min(list_pair_indices(batch, a, True), key=lambda j: (j - a) % count)
        for b, is_positive in ((positive, 1), ((a - count // 2) % count, 0)):
            assert (batch.labels[a] == batch.labels[b]) == is_positive
            pairs = list(zip(l2_normalize(batch.embedding[a]), l2_normalize(batch.embedding[b]), strict=True))
            layers = {"square": [(x - y) ** 2 for x, y in pairs], "product": [x * y for x, y in pairs]}
            layers["mean"] = [((x - y) ** 2 + x * y) / 2 for x, y in pairs]
            logits = classify(layers[layer])
            probability = math.exp(logits[is_positive] - log_sum_exp(logits))
            losses.append(
                -(1 if alpha is None else alpha if is_positive else 1 - alpha)
                * (1 - probability) ** gamma
                * math.log(probability)
            )
    return mean(losses)


focal = verification
