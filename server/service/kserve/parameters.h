// Reads a KServe parameter map by name and type, and refuses whatever was never asked for.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "inference/kserve.pb.h"
#include "kernels/core/tensor.h"

namespace tensormill::service::kserve {

// A getter that meets a bad value gives nothing, and leaves the error for Finish. Numbers may come
// as text, which is all that some command-line clients can send.
class Parameters {
 public:
  using Map = google::protobuf::Map<std::string, inference::InferParameter>;

  explicit Parameters(const Map& map) : map_(map) {}

  std::optional<int64_t> Integer(const char* name, int64_t least = INT64_MIN);
  // From 0. One past the range of int64_t gives the greatest.
  std::optional<int64_t> Count(const char* name);
  std::optional<bool> Flag(const char* name);
  std::optional<std::string> Text(const char* name);
  // A string, or an integer as its digits. The integer 0 gives nothing.
  std::optional<std::string> Identifier(const char* name);
  // "0,2,1", also with spaces and brackets, or one integer.
  std::optional<Dims> List(const char* name);
  // The position of the value among `choices`, in any letter case. By default 0.
  int Choice(const char* name, std::initializer_list<const char*> choices);

  // MLServer's `content_type`, unless it asks for a conversion, and its `headers`.
  void AcceptMlServerHints();

  // Those that no getter has asked for yet. Equal only if they are.
  std::string SerializeUnread() const;

  // The first bad value.
  const absl::Status& status() const { return status_; }
  // That, or else a name that no getter has asked for.
  absl::Status Finish() const;

 private:
  const inference::InferParameter* Find(const char* name);
  std::nullopt_t Refuse(const char* name, const std::string& expected);

  const Map& map_;
  std::vector<const char*> asked_;
  absl::Status status_;
};

}  // namespace tensormill::service::kserve
