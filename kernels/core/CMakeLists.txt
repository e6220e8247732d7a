tensormill_library(core SOURCES tensor.cc text.cc
  PUBLIC absl::inlined_vector absl::status absl::statusor absl::strings absl::str_format)
