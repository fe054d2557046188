// Found before MORI's header of this name, which also brings in its peer-memory and SDMA code and
// so needs all of ROCm. A put uses only these two.
#pragma once
#include "mori/core/transport/rdma/rdma_device.hpp"
#include "mori/core/utils/utils.hpp"
