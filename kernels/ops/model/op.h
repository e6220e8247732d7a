// Model as a caller describes it. Fields mean what they do in ops.proto.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tensormill {

class NetworkType;

struct ModelOp {
  static constexpr const char* kName = "model";

  std::string name;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  int64_t max_size = 0;
  // What `name` stands for. The server sets it, and a client leaves it null.
  std::shared_ptr<NetworkType> network;

  void ListFields(auto& fields) {
    fields.Field("name", name);
    fields.Field("input_names", input_names);
    fields.Field("output_names", output_names);
    fields.Field("max_size", max_size);
  }
};

}  // namespace tensormill
