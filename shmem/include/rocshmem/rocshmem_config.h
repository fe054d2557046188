// rocSHMEM's build options, none of which is set here.
#pragma once
