#pragma once

#include "devices/sequence/recurrence.h"
