#include "widened.h"

#include <array>
#include <bit>
#include <numeric>

#include "mlx/backend/cpu/encoder.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace prefetch {
namespace {

float widened(std::uint16_t bfloat) { return std::bit_cast<float>(std::uint32_t{bfloat} << 16); }

float dot(const float* x, const std::uint16_t* weights, std::size_t length) {
  constexpr std::size_t lanes = 32;  // sums that are independent, so the compiler may use vectors
  std::array<float, lanes> sums{};
  std::size_t at = 0;
  for (; at + lanes <= length; at += lanes) {
    for (std::size_t n = 0; n < lanes; ++n) sums[n] += x[at + n] * widened(weights[at + n]);
  }
  float rest = 0;
  for (; at < length; ++at) rest += x[at] * widened(weights[at]);
  return std::reduce(sums.begin(), sums.end(), rest);
}

class WidenedMatmul : public mx::UnaryPrimitive {
 public:
  using UnaryPrimitive::UnaryPrimitive;

  const char* name() const override { return "WidenedMatmul"; }

  void eval_cpu(const std::vector<mx::array>& inputs, mx::array& output) override {
    const mx::array &x = inputs[0], &weight = inputs[1];
    if (!weight.flags().row_contiguous) throw std::invalid_argument("weight must be contiguous");
    output.set_data(mx::allocator::malloc(output.nbytes()));
    if (output.size() == 0) return;
    const std::size_t tokens = x.shape(0), rows = weight.shape(0), length = weight.shape(1);
    mx::cpu::get_command_encoder(stream()).dispatch(
        [=, from = x.data<float>(), matrix = weight.data<std::uint16_t>(),
         to = output.data<float>()] {
          for (std::size_t row = 0; row < rows; ++row) {
            for (std::size_t token = 0; token < tokens; ++token) {
              to[token * rows + row] = dot(from + token * length, matrix + row * length, length);
            }
          }
        });
  }

  void eval_gpu(const std::vector<mx::array>&, mx::array&) override {
    throw std::logic_error("widened_matmul is only ever put on a CPU stream");
  }
};

}  // namespace

mx::array widened_matmul(const mx::array& x, const mx::array& weight) {
  if (x.dtype() != mx::float32 || weight.dtype() != mx::bfloat16 || x.ndim() != 2 ||
      weight.ndim() != 2 || x.shape(1) != weight.shape(1)) {
    throw std::invalid_argument(
        "x must be float32 of shape (tokens, inputs), and weight bfloat16 of (outputs, inputs)");
  }
  const mx::Stream cpu = mx::default_stream(mx::Device::cpu);
  // Not the weight: mx::contiguous copies a view that is much smaller than its buffer.
  return mx::array({x.shape(0), weight.shape(0)}, mx::float32, std::make_shared<WidenedMatmul>(cpu),
                   {mx::contiguous(x, false, cpu), weight});
}

}  // namespace prefetch
