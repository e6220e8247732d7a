// One valid request at random, for each op. The caller gives it an id.
#pragma once

#include "tests/reference/case.h"
#include "tests/reference/cases/random.h"

namespace tensormill::reference {

Case RandomReduce(Random& random);
Case RandomIndexReduce(Random& random);
Case RandomTopK(Random& random);
// These two hold bad indices now and then.
Case RandomScatter(Random& random);
Case RandomGather(Random& random);
Case RandomReorder(Random& random);
Case RandomMap(Random& random);
Case RandomImage(Random& random);
Case RandomNms(Random& random);
// An Nms with hundreds of picks, of very different sizes.
Case RandomCrowd(Random& random);
Case RandomUnary(Random& random);
Case RandomWhere(Random& random);
Case RandomResize(Random& random);
Case RandomConcat(Random& random);
Case RandomSoftmax(Random& random);
Case RandomMatmul(Random& random);
Case RandomBlur(Random& random);
Case RandomMorphology(Random& random);
Case RandomComponents(Random& random);
// Several steps, each reading earlier values.
Case RandomProgram(Random& random);

}  // namespace tensormill::reference
