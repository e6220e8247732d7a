// A request that was decoded once, with blanks for what changes from call to call.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/doors/direct/socket.h"
#include "server/service/service.h"

namespace tensormill::direct {

// For one call at a time.
class PreparedRequest {
 public:
  static absl::StatusOr<std::unique_ptr<PreparedRequest>> Make(service::Service& service,
                                                               v1::RunRequest message);

  // Fills the blanks from the body of a RUN_PREPARED. This must outlive the codec's reply.
  std::unique_ptr<service::Codec> Fill(Socket& body, BufferPool& pool);

 private:
  class FilledCodec;
  struct BlankView {
    bool is_output;
    size_t index;
  };

  absl::Status FindBlanks(size_t view_count, const std::vector<InlineData>& placeholders,
                          int64_t max_body_bytes);
  absl::Status FillBlanks(Socket& body, BufferPool& pool, Request& request) const;
  service::WireWriter Encode(Result& result);

  v1::RunRequest message_;
  Request request_;
  std::string_view op_;
  std::vector<BlankView> blank_views_;  // these two in the order of the body
  std::vector<size_t> blank_inputs_;
  int64_t body_bytes_ = 0;
  std::shared_ptr<void> reservation_;

  // Kept from the last reply.
  std::vector<TensorType> output_types_;
  std::string encoded_outputs_;
  v1::RunResponse details_;
};

}  // namespace tensormill::direct
