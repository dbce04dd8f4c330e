// A node of MLX's lazy graph that runs a function once its inputs have been computed.
#pragma once

#include <functional>
#include <vector>

#include "mlx/array.h"
#include "mlx/utils.h"
#include "reader_pool.h"

namespace prefetch {

namespace mx = mlx::core;

using Task = std::function<void()>;

// Runs when the node is scheduled. The inputs have their memory by then, but not yet their values.
using Preparation = std::function<Task(const std::vector<mx::array>& inputs)>;

// The result is a zero byte. On the CPU, `mx.eval` raises what the task throws. Nothing can be
// thrown through Metal, so there it goes into `errors`.
mx::array when_computed(const char* name, std::vector<mx::array> inputs, Preparation prepare,
                        std::shared_ptr<ErrorBox> errors, mx::StreamOrDevice stream);

}  // namespace prefetch
