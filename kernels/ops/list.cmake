# Every op, by the name of its folder here. cmake/ops.cmake says what follows from a line.
include(${PROJECT_SOURCE_DIR}/cmake/ops.cmake)

tensormill_op(reduce)
tensormill_op(index_reduce)
tensormill_op(top_k)
tensormill_op(locate ONLY_KERNEL)
tensormill_op(scatter)
tensormill_op(gather)
tensormill_op(reorder)
tensormill_op(map)
tensormill_op(image)
tensormill_op(nms)

tensormill_write_op_lists()
