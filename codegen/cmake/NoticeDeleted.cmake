# Make ignores byproducts. Removing the stamp makes it generate a deleted output again.
if(EXISTS "${FOLDER}/outputs.cmake")
  include("${FOLDER}/outputs.cmake")
endif()
foreach(output IN LISTS ${VARIABLE} ${VARIABLE}_EVERYTHING ITEMS "${FOLDER}/outputs.cmake")
  if(NOT EXISTS "${output}")
    file(REMOVE "${STAMP}")
  endif()
endforeach()
