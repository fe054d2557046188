// Programs often include this header and use only the runtime. The driver's own calls are missing.
#pragma once

#include "cuda_runtime.h"
