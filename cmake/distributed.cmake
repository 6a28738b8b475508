# Adds spool::distributed if this machine has MPI.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "Spool: no spool::distributed, for want of MPI")
  return()
endif()

set(spool_distributed_dir ${PROJECT_SOURCE_DIR}/distributed)
file(GLOB sources CONFIGURE_DEPENDS ${spool_distributed_dir}/*.cpp)
set(spool_distributed_libraries MPI::MPI_CXX fmt::fmt)

# NCCL has no CMake package, and its Python wheel has no unversioned library.
set(spool_with_nccl OFF)
if(TARGET spool_cuda)
  find_path(SPOOL_NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS})
  find_library(SPOOL_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
    HINTS ${NCCL_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
  if(SPOOL_NCCL_INCLUDE_DIR AND SPOOL_NCCL_LIBRARY)
    set(spool_with_nccl ON)
  endif()
endif()

add_library(spool_distributed_objects OBJECT)
if(spool_with_nccl)
  message(STATUS "Spool: spool::distributed with MPI and NCCL")
  list(APPEND spool_distributed_libraries ${SPOOL_NCCL_LIBRARY})
  target_include_directories(spool_distributed_objects SYSTEM
    PRIVATE ${SPOOL_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
else()
  message(STATUS "Spool: spool::distributed with MPI, and without NCCL")
  list(REMOVE_ITEM sources ${spool_distributed_dir}/nccl.cpp)
endif()
target_sources(spool_distributed_objects PRIVATE ${sources})
target_compile_definitions(spool_distributed_objects
  PRIVATE SPOOL_WITH_NCCL=$<BOOL:${spool_with_nccl}>)
spool_add_component(distributed ${spool_distributed_libraries})
