// All of the optional library spool::data: pictures, their augmentation, and tables.
#pragma once

#include <spool/augment.h>
#include <spool/image.h>
#include <spool/image_folder.h>
#include <spool/table.h>
