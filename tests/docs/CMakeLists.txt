if(SPOOL_PYTHON)
  file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
  set(folders ${spool_modules} distributed data onnx)
  list(TRANSFORM folders REPLACE "(.+)" "-I${PROJECT_SOURCE_DIR}/\\1/include")
  add_test(NAME docs_compile COMMAND ${SPOOL_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/compile_blocks.py
    ${pages} -- ${CMAKE_CXX_COMPILER} ${folders} -Wall -Wno-unused -Werror)
endif()
