#include "server/service/pipeline_signature.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tensormill::service {
namespace {

using Signatures = google::protobuf::RepeatedField<uint64_t>;

uint64_t NonzeroHash(const std::string& facts) { return std::hash<std::string>()(facts) | 1; }

Signatures SignaturesOf(const Steps& steps) {
  Signatures signatures;
  if (!steps.has_networks()) return signatures;
  for (const Step& step : steps.list()) {
    const auto* op = std::get_if<ModelOp>(&step.op);
    if (op != nullptr) signatures.Add(SignatureOf(op->name, *op->network));
  }
  return signatures;
}

}  // namespace

uint64_t SignatureOf(const std::string& name, const NetworkType& network) {
  std::string facts = name;
  for (const std::span<const DeclaredTensor> tensors : {network.inputs(), network.outputs()}) {
    facts += '/';
    for (const DeclaredTensor& tensor : tensors) {
      absl::StrAppend(&facts, tensor.name.size(), ":", tensor.name, ToString(tensor.type));
    }
  }
  return NonzeroHash(facts);
}

uint64_t SignatureOf(const Pipeline& pipeline) {
  if (pipeline.network != nullptr) return SignatureOf(pipeline.name, *pipeline.network);
  return NonzeroHash(
      absl::StrCat(pipeline.text_hash, " ", absl::StrJoin(SignaturesOf(pipeline.steps), " ")));
}

absl::Status CheckSignatures(const Pipeline* pipeline, const Steps& steps,
                             v1::RunRequest& message) {
  Signatures actual = pipeline == nullptr ? SignaturesOf(steps) : Signatures();
  if (pipeline != nullptr) actual.Add(pipeline->signature);
  for (const uint64_t expected : message.if_signatures()) {
    if (std::ranges::find(actual, expected) != actual.end()) continue;
    return absl::AbortedError(absl::StrCat("if_signatures has ", expected, ", expected one of [",
                                           absl::StrJoin(actual, ", "),
                                           "]: the pipeline or a network has changed"));
  }
  *message.mutable_if_signatures() = std::move(actual);
  return absl::OkStatus();
}

}  // namespace tensormill::service
