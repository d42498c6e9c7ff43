# A release keeps all that earlier ones offered, so any that is new enough will do.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../__init__.py" _fakegen_line REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" PACKAGE_VERSION "${_fakegen_line}")
if(NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
