// Speaks a worker's protocol, for a network that negates int64[N]. Its "GPU" is the same code. It
// does not load there while the model's file says "no gpu", and an element can ask it for a fault.
#include "tests/server/stand_in_worker.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <span>

#include "kernels/core/dtype.h"
#include "network_worker.pb.h"
#include "server/networks/channel.h"
#include "server/networks/options.h"

namespace tensormill::networks {
namespace {

wire::Reply Load(bool on_gpu) {
  wire::Reply reply;
  char first = 0;
  if (on_gpu && pread(wire::MODEL, &first, 1, 0) == 1 && first == 'n') {
    reply.set_error("no adapter\nwas found");
    return reply;
  }
  wire::Tensor& tensor = *reply.add_inputs();
  tensor.set_name("x");
  tensor.set_dtype(static_cast<uint32_t>(DType::kInt64));
  tensor.add_shape(-1);
  *reply.add_outputs() = tensor;
  return reply;
}

wire::Reply Run(const wire::Run& run, int64_t* buffer, bool on_gpu) {
  wire::Reply reply;
  wire::Tensor& output = *reply.add_outputs() = run.inputs(0);
  for (int64_t& element : std::span(buffer, output.shape(0))) {
    if (element == kDies || (on_gpu && element == kDiesOnGpu)) raise(SIGKILL);
    if (on_gpu && element == kHangsOnGpu) pause();
    if (on_gpu && element == kFailsOnGpu) reply.set_error("the device was lost");
    if (element == kPointsOutside) output.set_offset(int64_t{1} << 50);
    element = -element;
  }
  return reply;
}

void Serve() {
  wire::Load load;
  if (!SendGreeting() || !ReceivePacket(wire::SOCKET, load)) return;
  const bool on_gpu = load.device() != kCpu;
  void* buffer = mmap(nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, wire::BUFFER, 0);
  SendPacket(wire::SOCKET, Load(on_gpu));
  for (wire::Run run; ReceivePacket(wire::SOCKET, run);) {
    SendPacket(wire::SOCKET, Run(run, static_cast<int64_t*>(buffer), on_gpu));
  }
}

}  // namespace
}  // namespace tensormill::networks

int main() { tensormill::networks::Serve(); }
