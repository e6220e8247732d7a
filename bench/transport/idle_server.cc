#include "bench/transport/idle_server.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdio>
#include <memory>

#include "tensormill/v1/service.grpc.pb.h"

namespace tensormill::bench {
namespace {

// Blocking handlers, because they answer a stream with no hand-over between threads.
class IdleService final : public v1::TensorService::Service {
  grpc::Status Run(grpc::ServerContext*, const v1::RunRequest*, v1::RunResponse*) override {
    return grpc::Status::OK;
  }

  grpc::Status RunStream(
      grpc::ServerContext*,
      grpc::ServerReaderWriter<v1::RunResponse, v1::RunRequest>* stream) override {
    v1::RunRequest request;
    while (stream->Read(&request) && stream->Write(v1::RunResponse())) {
    }
    return grpc::Status::OK;
  }
};

struct Caller {
  std::unique_ptr<v1::TensorService::Stub> stub;
  v1::RunRequest request;
  grpc::ClientContext stream_context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::RunRequest, v1::RunResponse>> stream;

  absl::Status Call() const {
    v1::RunResponse reply;
    if (stream != nullptr) {
      const bool ok = stream->Write(request) && stream->Read(&reply);
      return ok ? absl::OkStatus() : absl::UnavailableError("the stream has ended");
    }
    grpc::ClientContext context;
    const grpc::Status status = stub->Run(&context, request, &reply);
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
};

}  // namespace

absl::Status ServeIdle(const std::string& address) {
  IdleService service;
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .AddListeningPort(address, grpc::InsecureServerCredentials())
          .SetMaxReceiveMessageSize(-1)
          .RegisterService(&service)
          .BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen on " + address);
  std::fputs("ready\n", stderr);
  server->Wait();
  return absl::OkStatus();
}

std::function<absl::Status()> GeneratedArgMax(const std::string& address, const client::Array& x,
                                              bool on_stream) {
  const auto caller = std::make_shared<Caller>();
  caller->stub =
      v1::TensorService::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  if (on_stream) caller->stream = caller->stub->RunStream(&caller->stream_context);

  v1::Tensor& input = *caller->request.add_inputs();
  input.set_dtype(v1::Tensor::FLOAT32);
  input.mutable_shape()->Assign(x.shape().begin(), x.shape().end());
  input.set_raw(x.data(), x.type().bytes());
  v1::Step& step = *caller->request.add_steps();
  step.mutable_index_reduce()->set_op(v1::IndexReduce::MAX);
  step.mutable_index_reduce()->add_axes(1);
  step.add_outputs("index");
  return [caller] { return caller->Call(); };
}

}  // namespace tensormill::bench
