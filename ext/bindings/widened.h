// MLX's CPU back end gathers experts only in float32, and widening them costs half as much again.
#pragma once

#include "callback.h"

namespace prefetch {

// `x @ weight.T` in float32 on the CPU, for a bfloat16 matrix that is read where it lies.
mx::array widened_matmul(const mx::array& x, const mx::array& weight);

}  // namespace prefetch
