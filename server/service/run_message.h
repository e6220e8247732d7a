// Between a RunRequest's fields and the engine's structs, for a request that is run once and for a
// prepared one alike.
#pragma once

#include <string_view>

#include "server/service/convert.h"
#include "server/service/service.h"

namespace tensormill::service {

// Takes the inputs out of `message`, and leaves in its `outputs` and `if_signatures` what the reply
// is to echo. Sets `op` as soon as that is known.
absl::StatusOr<Request> DecodeRequest(const Catalogue& catalogue, BufferPool& pool,
                                      v1::RunRequest& message, RawResolver resolve,
                                      std::string_view& op);

// How many of the result's outputs the reply has, and what was asked of one.
int ReplyOutputCount(const v1::RunRequest& decoded, const Result& result);
const v1::Output& AskedOutput(const v1::RunRequest& decoded, int index);

// All but the elements.
void DescribeOutput(const v1::Output& asked, const Result::Output& output, v1::Tensor& tensor);
// All that a plan's reply has of `execution`.
void DescribeNetworks(const Result& result, v1::RunResponse& reply);
// Its `execution` and `residents`.
void DescribeRun(const Result& result, v1::RunResponse& reply);

}  // namespace tensormill::service
