#include "tests/kernels/bounds/bounds.h"

namespace tensormill {

void BoundsCheck::Check(const Kernel& k, const ImagePlan& p) {
  for (const ImagePlan::Plane& plane : std::span(p.planes, p.plane_count)) {
    Inside(k.in[0], 1,
           Reach{plane.offset, plane.offset}
               .Along(p.frames, p.frame_stride)
               .Along(((p.frame_height - 1) >> plane.row_shift) + 1, plane.row_stride)
               .Along(((p.frame_width - 1) >> plane.column_shift) + 1, plane.column_stride)
               .Along(plane.samples, 1));
  }
  Inside(k.in[1], p.crop_type, Reach().Along(p.frames, p.crop_frame_stride).Along(p.crops * 4, 1));
  Inside(k.out[0], p.output_type,
         Reach().Along(p.frames * p.crops * p.channel_count * p.height * p.width, 1));
  Inside(k.out[1], DType::kFloat32, Reach().Along(p.frames * p.crops * 4, 1));
}

void BoundsCheck::Check(const Kernel& k, const NmsPlan& p) {
  const auto of = [&](int tensor) { return Reach().Along(p.images, tensor); };
  Inside(k.in[0], 4, of(0).Along(p.boxes, p.box_stride).Along(4, p.coordinate_stride));
  Inside(k.in[1], 4, of(1).Along(p.classes, p.class_stride).Along(p.boxes, p.score_stride));
  Inside(k.in[2], 4, of(2));
  Inside(k.in[3], 4, of(3));
  Inside(k.in[4], p.id_type, of(4).Along(p.boxes, p.id_stride));
  Inside(k.in[5], 4, of(5).Along(4, p.window_stride));
  Inside(k.out[0], 8, Reach().Along(p.images.Count() * p.max_total, 1));
  Inside(k.out[1], 8, Reach().Along(p.images.Count(), 1));
  Inside(k.out[2], 4, Reach().Along(p.images.Count() * p.max_total * 6, 1));
}

}  // namespace tensormill
