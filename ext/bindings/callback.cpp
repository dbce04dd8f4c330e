#include "callback.h"

#include "mlx/backend/cpu/encoder.h"
#include "mlx/primitives.h"

namespace prefetch {
namespace {

class Callback : public mx::Primitive {
 public:
  Callback(mx::Stream stream, const char* name, Preparation prepare)
      : Primitive(stream), name_(name), prepare_(std::move(prepare)) {}

  const char* name() const override { return name_; }

  void eval_cpu(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs) override {
    outputs[0].set_data(mx::allocator::malloc(outputs[0].nbytes()));
    *outputs[0].data<std::uint8_t>() = 0;
    mx::cpu::get_command_encoder(stream()).dispatch(prepare_(inputs));
  }

  void eval_gpu(const std::vector<mx::array>&, std::vector<mx::array>&) override {
    throw std::logic_error("a callback is only ever put on a CPU stream");
  }

 private:
  const char* name_;
  Preparation prepare_;
};

}  // namespace

mx::array when_computed(const char* name, std::vector<mx::array> inputs, Preparation prepare,
                        mx::StreamOrDevice stream) {
  mx::Stream own = mx::to_stream(stream);
  if (own.device.type != mx::Device::cpu) own = mx::default_stream(mx::Device::cpu);
  auto node = std::make_shared<Callback>(own, name, std::move(prepare));
  return mx::array(mx::Shape{1}, mx::uint8, std::move(node), std::move(inputs));
}

}  // namespace prefetch
