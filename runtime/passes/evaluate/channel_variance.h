// How much a value varies around the mean of each channel, over all samples. Those means are
// offsets that carry no information, such as the bias of a regression.
#pragma once

#include "runtime/tensor/array.h"

typedef struct ChannelVariance ChannelVariance;

ChannelVariance *channel_variance_new(Arena *arena);

// The first call allocates from the arena that was passed to channel_variance_new.
void channel_variance_add(ChannelVariance *variance, const Array *array);

// The mean squared deviation of an element. Channels may lie along the last axis or, from rank 4
// on, along axis 1; this is the smaller result. It is 0 if the samples are too few to tell.
double channel_variance_get(const ChannelVariance *variance);
