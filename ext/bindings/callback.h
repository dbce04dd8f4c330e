// A node of MLX's lazy graph that runs a function once its inputs have been computed.
#pragma once

#include <functional>
#include <vector>

#include "mlx/array.h"
#include "mlx/utils.h"

namespace prefetch {

namespace mx = mlx::core;

using Task = std::function<void()>;

// Runs when the node is scheduled. The inputs have their memory by then, but not yet their values.
using Preparation = std::function<Task(const std::vector<mx::array>& inputs)>;

// The result is a zero byte, and `mx.eval` raises what the task throws. The task runs on a CPU
// stream even if `stream` is a GPU's. MLX then has the GPU signal it right after the inputs, where
// a completion handler would wait for all the later work in the same command buffer.
mx::array when_computed(const char* name, std::vector<mx::array> inputs, Preparation prepare,
                        mx::StreamOrDevice stream);

}  // namespace prefetch
