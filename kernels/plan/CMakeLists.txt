tensormill_library(plan
  SOURCES
    arrange.cc axes.cc buffers.cc builder.cc gather.cc image.cc index_reduce.cc locate.cc map.cc
    match_range.cc nms.cc ops.cc program.cc reduce.cc reorder.cc scatter.cc strided_copy.cc top_k.cc
  PUBLIC tensormill::core)
