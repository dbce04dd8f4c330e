#include "callback.h"

#include "mlx/backend/cpu/encoder.h"
#include "mlx/primitives.h"
#ifdef _METAL_
#include "mlx/backend/metal/device.h"
#endif

namespace prefetch {
namespace {

class Callback : public mx::Primitive {
 public:
  Callback(mx::Stream stream, const char* name, Preparation prepare,
           std::shared_ptr<ErrorBox> errors)
      : Primitive(stream), name_(name), prepare_(std::move(prepare)), errors_(std::move(errors)) {}

  const char* name() const override { return name_; }

  void eval_cpu(const std::vector<mx::array>& inputs, std::vector<mx::array>& outputs) override {
    mx::cpu::get_command_encoder(stream()).dispatch(task(inputs, outputs[0]));
  }

  void eval_gpu([[maybe_unused]] const std::vector<mx::array>& inputs,
                [[maybe_unused]] std::vector<mx::array>& outputs) override {
#ifdef _METAL_
    mx::metal::get_command_encoder(stream()).get_command_buffer()->addCompletedHandler(
        [run = task(inputs, outputs[0]), errors = errors_](MTL::CommandBuffer*) {
          try {
            run();
          } catch (...) {
            errors->put(std::current_exception());
          }
        });
#else
    throw std::invalid_argument("this build has no GPU trigger: pass stream=mx.cpu");
#endif
  }

 private:
  Task task(const std::vector<mx::array>& inputs, mx::array& output) const {
    output.set_data(mx::allocator::malloc(output.nbytes()));
    *output.data<std::uint8_t>() = 0;
    return prepare_(inputs);
  }

  const char* name_;
  Preparation prepare_;
  std::shared_ptr<ErrorBox> errors_;
};

}  // namespace

mx::array when_computed(const char* name, std::vector<mx::array> inputs, Preparation prepare,
                        std::shared_ptr<ErrorBox> errors, mx::StreamOrDevice stream) {
  auto node = std::make_shared<Callback>(mx::to_stream(stream), name, std::move(prepare),
                                         std::move(errors));
  return mx::array(mx::Shape{1}, mx::uint8, std::move(node), std::move(inputs));
}

}  // namespace prefetch
