// What a Decode can leave out.
#pragma once

#include <algorithm>

#include "kernels/core/resampling.h"

namespace tensormill::plan {

// DecodePlan::unread_columns, if all that reads the picture is `image`, with no crops.
inline int UnreadColumns(const DecodePlan& decode, const ImagePlan& image) {
  const PictureHeader& header = decode.header;
  const bool sideways = header.IsSideways();
  const int width = sideways ? header.height : header.width;
  const int height = sideways ? header.width : header.height;
  const ImagePlan::Plane& plane = image.planes[0];
  const bool takes_picture = image.frame_width == width && image.frame_height == height &&
                             plane.column_stride == decode.channels &&
                             plane.row_stride == int64_t{width} * decode.channels;
  if (!takes_picture) return 0;

  const Resampling resampling = Resampling::Of(image, nullptr, 0);
  const Resampler& axis = sideways ? resampling.rows : resampling.columns;
  // The far side may lose a pixel less. No filter reaches beyond two pixels, of either size.
  const int64_t cut = -axis.margin() - 3;
  return static_cast<int>(std::max<int64_t>(cut * header.width / axis.size() - 3, 0));
}

}  // namespace tensormill::plan
