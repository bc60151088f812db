"""What the names in a dataset say about its parts. A folder's is matched in lower case."""

import re

LABEL_FOLDER = re.compile(r"(.*[ _-])?(annotations?|annots?|anns?|labels?|xmls?|jsons?)")
MASK_FOLDER = re.compile(r"(instance|object|ped|seg|gt)?[ _-]?masks?|instances|segmentationobject")
MASK_ENDING = re.compile(r"(?<=.)[_.-](masks?|seg|instances?|labels?|gt)$", re.IGNORECASE)
# Cellpose's own guess at the masks, and the other pictures that it saves beside a photo.
CELLPOSE_MASKS = "_cp_masks"
CELLPOSE_ENDING = re.compile(
    r"(?<=.)_(flows(_\d)?|dP|cellprob|outlines|cp_output)(_cp_masks)?$|(?<=.)_cp_masks$"
)
# In Cellpose's layout, a_img.tif is the photo of a_masks.tif. The word is the user's choice.
PHOTO_ENDING = re.compile(r"(?<=.)[_-][^\W\d_]+$")
IMAGE_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)|photos")
CLASS_FOLDER = re.compile(r"segmentationclass|class[ _-]?masks?")
# Pictures of labels, which share their names with the photos.
DERIVED_FOLDER = re.compile(rf"{CLASS_FOLDER.pattern}|segmentation.+(npy|aug)|.*visuali[sz]ations?")
PANOPTIC_FOLDER = re.compile(r"panoptic_.+")
SPLIT_WORD = re.compile(r"(train|val|test)(?:ing|id|idation)?[ _-]?\d*(?:[ _-]?(?:set|data))?")
